"""Lists of filler words and phrases, and phrase matching."""

from collections.abc import Collection, Sequence

from surtitle.text.words import normalize_word, split_into_words

# Filled pauses, which carry no meaning in any context.
HESITATIONS = frozenset({"uh", "um", "er", "erm", "uhm", "ah", "eh", "hm", "hmm", "呃", "嗯", "额"})
# Discourse markers. The classifier decides from the context whether an occurrence is a filler.
GENERAL_FILLERS = (
    "like", "so", "well", "you know", "i mean", "sort of", "kind of", "sorta", "kinda",
    "basically", "actually", "literally", "okay", "right", "yeah", "anyway", "oh", "mm",
    "那个", "这个", "就是", "就是说", "然后", "那种", "的话", "什么的", "啥的", "对吧",
    "啊", "哦", "诶", "哎", "唉", "嘛", "呢", "吧",
)  # fmt: skip
# Stock phrases that always count as fillers for a tenant with that `industry`.
INDUSTRY_FILLERS = {
    "sales": ("to be honest", "honestly", "at the end of the day", "说实话", "说白了", "讲真"),
    "software": ("essentially", "technically", "more or less", "or whatever", "基本上", "理论上"),
    "consulting": ("going forward", "if you will", "at a high level", "从某种意义上说", "怎么说呢"),
    "teaching": ("all right", "okay so", "you see", "是不是", "对不对", "那么"),
}


def mark_phrases(normalized_words: Sequence[str], phrases: Collection[str]) -> list[bool]:
    """Return, for each of `normalized_words`, whether it is part of an occurrence of a phrase."""
    ngrams = {tuple(map(normalize_word, split_into_words(phrase))) for phrase in phrases}
    mask = [False] * len(normalized_words)
    for length in {len(ngram) for ngram in ngrams}:
        for start in range(len(normalized_words) - length + 1):
            stop = start + length
            if tuple(normalized_words[start:stop]) in ngrams:
                mask[start:stop] = [True] * length
    return mask
