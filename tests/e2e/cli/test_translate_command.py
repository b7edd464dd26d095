"""`surtitle translate` on standard input."""

from tests.support.processes import run_command
from tests.support.texts import BUDGET, GREETING, WEATHER

BYTE_ORDER_MARK = "\ufeff"


def test_translate_prints_one_line_per_input_line():
    text = f"{BYTE_ORDER_MARK}{GREETING}\r\n\r\n{WEATHER} {BUDGET}\n</s> <pad>"
    result = run_command("translate", "--from", "en", "--to", "de", stdin=text.encode())
    greeting, empty_line, two_sentences, _special_tokens = result.stdout.splitlines()
    assert greeting.startswith("Guten Morgen")
    assert empty_line == ""
    assert "regnen" in two_sentences
    assert "heute" in two_sentences


def test_translate_converts_between_chinese_scripts():
    text = "讨论 API 问题"
    result = run_command("translate", "--from", "zh_Hans", "--to", "zh-HK", stdin=text.encode())
    assert result.stdout.replace(" ", "") == "討論API問題\n"
