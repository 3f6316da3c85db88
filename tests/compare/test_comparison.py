import dataclasses
import random
import re

import pytest
from markdown_it import MarkdownIt

from kapso_cost import CostEstimate, EstimatorRaisedError
from kapso_cost.cli.comparisons import show
from kapso_cost.compare import Comparison, Side
from kapso_cost.compare.comment import comment
from kapso_cost.compare.gates import Gates
from kapso_cost.compare.records import record

BASE = {"same": 10, "up": 1, "down": 5, "gone": 2}
OURS = {"same": 10, "up": 7, "down": 4.9, "new": 3}


def priced(ref, items, basis="Plans", unit="usd", **metadata):
    estimate = CostEstimate(sum(items.values()), unit, basis, {"breakdown": items, **metadata})
    return Side(ref=ref, commit="c0ffee", estimate=estimate)


def held(head, base=None, total=(), item=(), **others):
    gates = Gates.parse(max_increase=total, max_item_increase=item, **others)
    return Comparison(head=head, base=base, _gates=gates)


def compare(base, ours, **limits):
    return held(priced("topic", ours), priced("main", base), **limits)


@pytest.fixture
def shown(capsys):
    def lines(*comparisons):
        show(comparisons)
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return lines


def test_json_lists_the_items_that_differ_with_the_largest_rise_first():
    assert record(compare(BASE, OURS))["items"] == [
        {"name": "up", "amount": 7, "base_amount": 1, "change": 6},
        {"name": "new", "amount": 3, "base_amount": None, "change": 3},
        {"name": "down", "amount": 4.9, "base_amount": 5, "change": -0.1},
        {"name": "gone", "amount": None, "base_amount": 2, "change": -2},
    ]


@pytest.mark.parametrize(
    ("base", "ours", "limits", "refused"),
    [
        ({"a": 1, "b": 99}, {"a": 7, "b": 99}, {"total": ["10%"]}, None),
        ({"a": 1, "b": 99}, {"a": 7, "b": 99}, {"item": ["50%"]}, "max_item_increase"),
        ({"a": 0.2}, {"a": 0.3}, {"item": ["50%", "0.1"]}, None),
        ({"a": 0.2}, {"a": 0.3}, {"item": ["0.09", "50%"]}, "max_item_increase"),
        ({"a": 0.2}, {"a": 0.3}, {"total": ["49 %", "1"]}, "max_increase"),
        ({}, {"a": 9}, {"item": ["0%"]}, None),
        ({}, {"a": 9}, {"item": ["8"]}, "max_item_increase"),
        ({"a": 0}, {"a": 9}, {"item": ["500%"]}, "max_item_increase"),
        ({"a": 9}, {}, {"item": ["0", "0%"], "total": ["0"]}, None),
        ({"a": 0.01}, {"a": 0.03}, {"item": ["5%"], "total": ["5%"], "ignore_below": 0.02}, None),
        ({"a": 0.01}, {"a": 0.04}, {"item": ["5%"], "ignore_below": 0.02}, "max_item_increase"),
        ({"a": 0.01}, {"a": 0.03}, {"total": ["0.01"], "ignore_below": 1}, "max_increase"),
        ({"a": 0.1, "b": 0.2}, {"a": 0.1, "b": 0.2}, {"cap": 0.3}, None),
        ({"a": 0.3}, {"a": 0.1 + 0.2}, {"item": ["0", "0%"], "total": ["0", "0%"]}, None),
        ({"a": 0.2}, {"a": 0.1 + 0.2}, {"item": ["0.1", "50%"]}, None),
        ({"a": 0.3}, {"a": 0.3000001}, {"item": ["0"]}, "max_item_increase"),
        ({"a": 1}, {"a": 9}, {"item": ["1"], "total": ["1"], "cap": 8}, "cap"),
    ],
    ids=str,
)
def test_gates(base, ours, limits, refused):
    comparison = compare(base, ours, **limits)
    assert record(comparison).get("refused") == refused
    assert comparison.verdict == ("refused" if refused else "passed")


@pytest.mark.parametrize("odd", [[1], {"a": "1"}, {"a": True}, {"a": -1}, {"a": {"b": 1}}, None])
def test_a_breakdown_of_another_shape_is_ordinary_metadata(shown, odd):
    ours = priced("topic", {}, breakdown=odd, notes="one")
    assert re.fullmatch(r'metadata {"breakdown": .+, "notes": "one"}', shown(held(ours))[4])
    for sides in [(ours, priced("main", BASE)), (priced("x", BASE), ours)]:
        comparison = held(*sides, item="50%")
        assert (comparison.verdict, record(comparison)["items"]) == ("unchecked", None)
        assert "the estimate of 'topic' has no metadata" in str(comparison.error)
        assert comparison.markdown.count("**The cost could not be checked.**") == 1


def test_the_terminal_shows_each_change(shown):
    assert shown(compare(BASE, OURS, item=["50%"]))[2:] == [
        "topic c0ffee 24.9 usd +6.9 usd (+38.3%) over --max-item-increase Plans 0.00 s",
        "",
        "topic: 4 items changed, 1 unchanged",
        "item base amount change refused",
        "up 1 usd 7 usd +6 usd (+600.0%) over 50%",
        "new - 3 usd +3 usd (new)",
        "gone 2 usd - -2 usd (removed)",
        "down 5 usd 4.9 usd -0.1 usd (-2.0%)",
    ]


def test_a_small_change_is_not_shown_as_none(shown):
    assert shown(compare({"a": 100}, {"a": 100.0001}))[-1].endswith("+0.0001 usd (+0.0001%)")


def test_one_ref_shows_its_dearest_items_and_its_notes(shown):
    items = {f"q{number}": number for number in range(1, 13)}
    lines = shown(held(priced("HEAD", items, notes=["Roughly."], rate=0.1 + 0.2, rows=items)))
    assert lines[4] == 'metadata {"rate": 0.3}'
    assert lines[8] == "q12 12 usd 15.4%"
    assert lines[17:] == [
        "q3 3 usd 3.8%",
        "and 2 more items, at 3 usd in all",
        "",
        "note: Roughly.",
    ]


def test_a_note_names_its_refs_unless_all_have_it(shown):
    notes = {"main": ["Both."], "topic": ["Both.", "One."]}
    refs = [held(priced(ref, {}, notes=own)) for ref, own in notes.items()]
    assert shown(*refs)[-2:] == ["note: Both.", "note on topic: One."]


def test_notes_of_another_shape_are_shown_beside_a_breakdown(shown):
    alone = held(priced("main", BASE, notes="Roughly."))
    assert '{"notes": "Roughly."}' in shown(alone, alone)[1]


def test_long_metadata_is_named_and_never_cut(shown):
    estimate = CostEstimate(1, "usd", "b", {"log": "x" * 300})
    alone = held(Side(ref="main", commit="c0ffee", estimate=estimate))
    assert shown(alone, alone)[1] == "main c0ffee 1 usd b log (see --json) 0.00 s"


@pytest.mark.parametrize(
    ("limits", "line"),
    [
        ({}, "**Cost estimate.**"),
        ({"total": ["40%"]}, "**Within the cost limits.**"),
        (
            {"total": ["10%"], "item": ["2.5"]},
            "**Over the cost limit.** `topic` is over `--max-increase 10%`. "
            "`up`, at +6 usd (+600.0%), is over `--max-item-increase 2.5`, as is 1 more.",
        ),
    ],
)
def test_the_comment_opens_with_its_verdict(limits, line):
    first = compare(BASE, OURS, **limits).markdown.splitlines()[0]
    assert first == f"{line} The total is 24.9 usd, +6.9 usd (+38.3%)."


def test_a_name_in_a_note_is_code_and_its_punctuation_is_not():
    text = held(priced("main", {}, notes=["stg_a: It reads @b."])).markdown
    assert "\n- `stg_a`: It reads `@b`.\n" in text


def test_the_comment_never_passes_a_ref_whose_base_failed():
    base = Side(ref="main", error=EstimatorRaisedError("a secret"))
    text = held(priced("topic", OURS), base, total="10%").markdown
    assert text.startswith("**The cost could not be checked.** `main` could not be priced")
    assert "secret" not in text


@pytest.mark.parametrize("stem", ["models/orders", "\N{BANK}|" * 100])
def test_a_huge_change_fits_a_comment_which_keeps_the_culprit_and_counts_the_rest(stem):
    base = {f"{number}{stem}": 1000 for number in range(4999)}
    ours = dict.fromkeys(base, 1001)
    text = compare(base | {"small": 0.1}, ours | {"small": 0.7}, item=["50%"]).markdown
    assert len(text.encode()) < 65_536
    assert "| `small` |" in text.split("<details>")[0]
    left_out = re.search(r"([\d,]+) items left out", text)[1]
    assert text.count("(+0.1%) |") + 1 + int(left_out.replace(",", "")) == 5000


def test_many_refs_and_notes_fit_a_comment_which_keeps_the_refused():
    notes = [f"{number} {'@x ' * 400}" for number in range(50)]
    cheap = [held(priced(f"r{n}", {"a": 1}, notes=notes), cap=1) for n in range(99)]
    text = comment([*cheap, held(priced("dear", {"a": 2}, notes=notes), cap=1)])
    assert len(text.encode()) < 65_536
    assert all(words in text for words in ("| `dear` |", "refs left out", "notes left out"))


def test_no_text_can_break_a_table_link_or_mention():
    pieces = [
        "|",
        "\\",
        "`",
        "\n",
        " ",
        "@me",
        "#1",
        "GH-2",
        "www.x.io",
        "[a](b)",
        "<i>",
        "*",
        ":x:",
    ]
    parser, generator = MarkdownIt().enable("table"), random.Random(1)
    for _ in range(200):
        text = "a" + "".join(generator.choices(pieces, k=generator.randint(1, 6)))
        base = priced(text, {text: 1}, text, text)
        ours = priced(text, {text: 2}, text, text, notes=[text])
        tokens = parser.parse(held(ours, base, item="5%").markdown)
        inline = [child for token in tokens for child in token.children or ()]
        words = [child.content for child in inline if child.type == "text"]
        assert {child.type for child in inline} == {
            "text",
            "code_inline",
            "strong_open",
            "strong_close",
        }
        assert not re.search(r"[@#|`\\]|GH-|www|:x", " ".join(words)), text
        last_cells = [tokens[i - 2].content for i, t in enumerate(tokens) if t.type == "tr_close"]
        assert last_cells == ["refused", "over 5%"], text


def test_a_floats_last_digits_are_no_change(shown):
    comparison = compare({"a": 0.3}, {"a": 0.1 + 0.2})
    assert (record(comparison)["change"], record(comparison)["items"]) == (0, [])
    assert " none " in shown(comparison)[2]


def over_a_month(ref, hourly, daily, **metadata):
    monthly = {"hourly": hourly * 720, "daily": daily * 30}
    return priced(ref, {"hourly": hourly, "daily": daily}, monthly=monthly, **metadata)


def test_percentages_act_on_a_month_and_amounts_on_a_run(shown):
    base, ours = over_a_month("main", 1, 100), over_a_month("topic", 3, 90)
    assert held(ours, base, total="0").verdict == "passed"
    comparison = held(ours, base, total="10%")
    assert (comparison.verdict, comparison.monthly.rise) == ("refused", 1140)
    assert record(comparison)["monthly_change"] == 1140
    lead = "+1,140 usd a month (+30.6%), to 4,860 usd a month."
    assert comparison.markdown.startswith(f"**Over the cost limit.** {lead}")
    assert shown(comparison)[0] == f"topic: {lead}"
    assert held(ours, priced("main", {"hourly": 1, "daily": 100}), total="10%").verdict == "passed"


def test_one_ref_shows_where_a_months_money_goes(shown):
    tables = {"runs_a_month": {"hourly": 720, "daily": 30}, "trend": {"daily": -0.25}}
    lines = shown(
        held(over_a_month("main", 1, 6, confidence={"hourly": "x", "daily": "y"}, **tables))
    )
    assert lines[2:4] == ["a month 900 usd", "a run 7 usd"]
    assert lines[-3:] == [
        "item a month share a run runs a month trend confidence",
        "hourly 720 usd 80.0% 1 usd 720 x",
        "daily 180 usd 20.0% 6 usd 30 -25% y",
    ]


@pytest.fixture
def edited_view():
    readers = [f"mart_{number}" for number in range(9)]
    old = ["steady: It is guessed."]
    sizes = [f"{n}: It reads up_{n} at its estimated size, 1,00{n[-1]} rows." for n in readers]
    base = {"staged": 0, "steady": 1, "small": 2} | dict.fromkeys(readers, 1)
    ours = base | dict.fromkeys(readers, 4) | {"small": 1}
    causes = {"small": ["small"], "staged": ["staged"]} | {n: ["small", "staged"] for n in readers}
    causes["mart_0"] = ["staged"]
    confidence = dict.fromkeys(ours, "scaled")
    head = priced("topic", ours, causes=causes, confidence=confidence, notes=old + sizes)
    return held(head, priced("main", base, notes=old), item="50%")


def test_readers_stand_under_their_cause_and_a_caveat_is_said_once(shown, edited_view):
    lines = shown(edited_view)
    assert lines[0] == "topic: Changing staged and small: +26 usd (+216.7%), to 38 usd."
    assert lines[8:10] == [
        "staged 0 usd 0 usd none scaled",
        "↳ mart_0 1 usd 4 usd +3 usd (+300.0%) scaled over 50%",
    ]
    assert lines[18:] == [
        "small 2 usd 1 usd -1 usd (-50.0%) scaled",
        "",
        "note: mart_0, mart_1, mart_2 and 6 more: It reads a changed table at its estimated size.",
    ]


def test_the_largest_saving_is_listed_before_the_small_ones(shown):
    ours = priced("topic", {"a": 8, "b": 1, "c": 7, "d": 10}, causes={"b": ["a"], "c": ["a"]})
    lines = shown(held(ours, priced("main", dict.fromkeys("abcd", 9))))
    assert [line.removeprefix("↳ ")[0] for line in lines[-4:]] == list("dabc")


def test_a_usual_comment_is_a_table_and_a_few_lines_with_the_cause_first(edited_view):
    lines = [line for line in edited_view.markdown.splitlines() if line and line[0] != "|"]
    assert lines[0].startswith("**Over the cost limit.** Changing `staged` and `small`: +26 usd")
    assert (len(lines), lines[2]) == (5, "<details><summary>1 note</summary>")


def test_an_approved_rise_passes_and_says_so():
    gates = dataclasses.replace(Gates.parse(max_item_increase="50%"), approved=True)
    comparison = Comparison(head=priced("topic", OURS), base=priced("main", BASE), _gates=gates)
    assert (comparison.verdict, record(comparison)["approved"]) == ("passed", "max_item_increase")
    assert comparison.markdown.startswith("**Over the cost limit, and approved.**")
    assert "refused" not in comparison.markdown + str(record(comparison))
