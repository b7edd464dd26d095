"""Regular expressions for PII in English and Chinese, in written and in spoken form."""

import re

HAN_RANGE = "\u3400-\u9fff"
HAN_PATTERN = re.compile(f"[{HAN_RANGE}]")

# `\b` finds no boundary between a Han character and a Latin letter, as both are word characters.
LEFT_BOUNDARY = "(?<![A-Za-z0-9])"
RIGHT_BOUNDARY = "(?![A-Za-z0-9])"

_EMAIL_LOCAL_PART = r"(?<![A-Za-z0-9._%+-])[A-Za-z0-9._%+-]{1,64}"
# A spoken "at" is a separator only before a common top-level domain.
_EMAIL_SEPARATOR = r"(?:@| at (?=[\w-]+(?:\.| dot )(?:com|org|net|cn|edu|io|de)\b))"
_EMAIL_DOMAIN = r"[A-Za-z0-9-]+(?:(?:\.| dot )[A-Za-z0-9-]+)+"
_EMAIL = f"{_EMAIL_LOCAL_PART}{_EMAIL_SEPARATOR}{_EMAIL_DOMAIN}"

_DIGIT_WORD = "(?:zero|oh|one|two|three|four|five|six|seven|eight|nine|double)"
_NUMBER_WORD = (
    rf"(?:{_DIGIT_WORD}|ten|eleven|twelve|[a-z]{{3,5}}teen|"
    "(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|billion|point|half a)"
)
_MAGNITUDE = r"(?:[km]\b|bn\b|thousand|million|billion|Mio\.|Millionen|[百千万亿]+)"
_NUMERAL = rf"\d(?:[\d,.]*\d)?(?:\s?{_MAGNITUDE})?"
_ENGLISH_NUMBER = rf"\b{_NUMBER_WORD}(?:[ -](?:and )?{_NUMBER_WORD}){{0,12}}"
_CHINESE_NUMBER = "[一两二三四五六七八九十][零点多一两二三四五六七八九十百千万亿]{0,20}"
_NUMBER = rf"(?<![\d,.])(?:{_NUMERAL}|{_ENGLISH_NUMBER}|{_CHINESE_NUMBER})"
_CURRENCY_SYMBOL = r"(?:US\$|[$€£¥￥]|(?<![a-z])(?:USD|EUR|GBP|CNY|RMB|JPY)(?![a-z])|人民币)"
_LATIN_CURRENCY_NAME = (
    r"(?:US-)?(?:dollars?|euros?|pounds?|pfund|yuan|yen|francs?|bucks|quid|grand|cents?)\b"
)
_CHINESE_CURRENCY_NAME = r"[美欧日港]?元|英镑|块钱|(?<=[\d十百千万])块"
_CURRENCY = f"(?:{_CURRENCY_SYMBOL}|{_LATIN_CURRENCY_NAME}|{_CHINESE_CURRENCY_NAME})"
_PREFIXED_AMOUNT = rf"{_CURRENCY_SYMBOL}\s?{_NUMERAL}(?:\s?{_CURRENCY})?"
_SUFFIXED_AMOUNT = rf"{_NUMBER}\s?多?{_CURRENCY}"
# Speakers omit the currency of a large amount.
_LARGE_AMOUNT = f"{_NUMBER}(?:(?<=illion)|(?<=illionen)|(?<=[万亿]))"
_AMOUNT = f"{_PREFIXED_AMOUNT}|{_SUFFIXED_AMOUNT}|{_LARGE_AMOUNT}"

_CHINESE_RESIDENT_ID = r"\d{17}[\dX]"
_SOCIAL_SECURITY_NUMBER = r"\d{3}-\d\d-\d{4}"
_PAYMENT_CARD_NUMBER = r"(?:\d{4}[ -]?){3}\d{3,7}"
_IBAN = r"[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?"
_PASSPORT_NUMBER = r"[A-Z]{1,3}[ -]?\d{6,}[A-Z]?"
_ID = (
    f"{LEFT_BOUNDARY}(?:{_CHINESE_RESIDENT_ID}|{_SOCIAL_SECURITY_NUMBER}|{_PAYMENT_CARD_NUMBER}|"
    f"(?-i:{_IBAN}|{_PASSPORT_NUMBER})){RIGHT_BOUNDARY}"
)

_DATE_OR_YEAR_RANGE = rf"\d{{4}}-(?:\d\d-\d\d|(?:19|20)\d\d){RIGHT_BOUNDARY}"
_PHONE_DIGITS = r"\+?\(?\d(?:[ ()-]{0,2}\d){6,}"
_WRITTEN_PHONE = f"{LEFT_BOUNDARY}(?!{_DATE_OR_YEAR_RANGE}){_PHONE_DIGITS}{RIGHT_BOUNDARY}"
_DOTTED_PHONE = r"\d{3}\.\d{3}\.\d{4}"
_SPOKEN_ENGLISH_PHONE = rf"\b{_DIGIT_WORD}(?:[ ,-]+{_DIGIT_WORD}){{6,}}\b"
_SPOKEN_CHINESE_PHONE = "[零〇幺一二三四五六七八九]{7,}"
_PHONE = f"{_WRITTEN_PHONE}|{_DOTTED_PHONE}|{_SPOKEN_ENGLISH_PHONE}|{_SPOKEN_CHINESE_PHONE}"

# In priority order, which decides the entity type of matches that start at the same offset.
PATTERNS_BY_ENTITY_TYPE = {
    "EMAIL": re.compile(_EMAIL, re.IGNORECASE),
    "AMOUNT": re.compile(_AMOUNT, re.IGNORECASE),
    "ID": re.compile(_ID, re.IGNORECASE),
    "PHONE": re.compile(_PHONE, re.IGNORECASE),
}

_MOST_COMMON_SURNAMES = "王李张刘陈杨黄赵周吴徐孙"
_COMMON_SURNAMES = f"{_MOST_COMMON_SURNAMES}马朱胡郭何林罗郑梁谢宋唐许韩冯邓曹"
_CHINESE_TITLES = "先生|女士|小姐|老师|经理|总(?![是结共体])|主任|博士|教授|医生"
_NAME_AFTER_PREFIX = f"(?:[小老](?=[{_MOST_COMMON_SURNAMES}])[{HAN_RANGE}])"
_NAME_BEFORE_TITLE = f"[{_COMMON_SURNAMES}][{HAN_RANGE}]{{0,2}}?(?={_CHINESE_TITLES})"
TITLED_CHINESE_NAME_PATTERN = re.compile(f"{_NAME_AFTER_PREFIX}|{_NAME_BEFORE_TITLE}")
