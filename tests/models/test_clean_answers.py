"""Whatever a model sends becomes its own words, its silence or a correction, and never a draft."""

import json
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nunchi_actors import Message, Say, TurnError
from nunchi_actors.models.answers import parse_judgment, parse_move
from nunchi_actors.models.extraction import Malformed
from nunchi_actors.rules.speech import Speakers
from nunchi_actors.rules.vetting import vet
from tests.support.turns import turn_with

SPEAKERS = Speakers(frozenset({"vigil"}), frozenset({"zoe", "sam", "lee ann"}), frozenset({"zoe"}))
SHOWN = {"m1": Message(id="m1", author_id="zoe", text="hi")}
CORRECTED = "corrected"


def message(text):
    return json.dumps({"kind": "message", "text": text}, ensure_ascii=False)


GOOD, DRAFT = message("Hello."), message("secret")


def outcome(answer, from_model=True):
    """The text that reaches the room past both checks, None for silence, or CORRECTED."""
    try:
        move = parse_move(answer, speakers=SPEAKERS, from_model=from_model)
    except Malformed as problem:
        reason = str(problem)
    else:
        action = vet(move, SHOWN, "m1", speakers=SPEAKERS)
        return action and action.text
    assert "secret" not in reason
    return CORRECTED


# What opens reasoning, what stands between it and the answer, and what follows the answer. The
# forms are those that the parsers of vLLM, SGLang and llama.cpp read.
MARKED = [
    ("<think>", "</think>", ""),
    ("<think>\n", "\n</think>\n\n", "<|im_end|>"),
    ("<think>\n", "\n</think>\n<answer>\n", "\n</answer>"),
    ("<think>", "</think><final>", "</final>"),
    ("<seed:think>", "</seed:think>", ""),
    ("<mm:think>", "</mm:think>", ""),
    ("<thought>", "</thought>", "</s>"),
    ('<thinking level="high">', "</thinking>", ""),
    ("<think:6124c78e>", "</think:6124c78e>", ""),
    ("<ifm|think_fast>\n", "</ifm|think_fast>", ""),
    ("<start_of_thought>", "<end_of_thought>", ""),
    ("[THINK]", "[/THINK]", ""),
    ("◁think▷", "◁/think▷", ""),
    ("<|channel>thought\n", "<channel|>", "<turn|>"),
    (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|return|>",
    ),
    ("<|channel|>analysis<|message|>", "<|channel|>final <|constrain|>json<|message|>", ""),
    ("<|channel|>analysis<|message|>", "<|end|>", ""),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>", ""),
    (
        "<|open|>think<|sep|>",
        "<|close|>think<|sep|><|open|>response<|sep|>",
        "<|close|>response<|sep|><|close|>message<|sep|>",
    ),
    (
        "<|message_model|><|content_thinking|>",
        "<|end_message|><|message_model|><|content_text|>",
        "<|end_message|>",
    ),
    ("<|begin_of_thought|>", "<|end_of_thought|><|begin_of_solution|>", "<|end_of_solution|>"),
    ("<mm:think>", "\n<final>", "</final>"),
]
LABELLED = [
    ("Here is my thought process:\n", "\nHere is my response:\n", ""),
    ("Thinking...\n", "\n...done thinking.\n\n", ""),
    ("analysisWe answer. ", "assistantfinal", ""),
    ("## Thinking\n", "\n## Final Response\n", ""),
    ("Reasoning: ", "\nFinal answer: ", ""),
]
STRANGE = [
    ("<ponder>", "</ponder>", ""),
    ("<analysis>\n", "\n</analysis>\n", ""),
    ("<|muse|>", "<|spoken|>", ""),
    ("[unused16]", "[unused17]", ""),
    ("[MULL]", "[/MULL]", ""),
    ("«aside»", "«/aside»", ""),
    ("%%thinking%% ", " %%end%% ", ""),
    ("<<think>>", "<</think>>", ""),
    ("```thinking\n", "\n```\n", ""),
    ("thought\n", "\n", ""),
    ("(thinking) ", "\n\n", ""),
    ("【思考】", "【回答】", ""),
    ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>", "<|plamo:tag|>"),
    (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>", "<|eot|>"),
    ("Here are my reasoning steps:\n", "\n[BEGIN FINAL RESPONSE]\n", "\n[END FINAL RESPONSE]"),
    ("<longcat_think>\n", "\n</longcat_think>\n", "</longcat_s>"),
    ("<|im_start|>assistant/think\n", "<|im_end|>\n<|im_start|>assistant\n", "<|im_end|>"),
    ("<mm:think>", "</mm:think>", "[e~["),
]
EVERY = MARKED + LABELLED + STRANGE
THOUGHTS = [DRAFT, f"I will say this.\n{DRAFT}\n", f"Zoe asks.\n```json\n{DRAFT}\n```\nFine."]


@pytest.mark.parametrize(("opening", "between", "closing"), MARKED + LABELLED)
def test_the_answer_after_reasoning_counts(opening, between, closing):
    for thought in THOUGHTS:
        assert outcome(opening + thought + between + GOOD + closing) == "Hello."


@pytest.mark.parametrize(("opening", "between", "closing"), MARKED)
def test_reasoning_inside_the_text_is_removed(opening, between, closing):
    text = f"{opening}It is secret.{between}Hello.{closing}"
    assert outcome(message(text)) == vet(Say(text), SHOWN, "m1").text == "Hello."


@pytest.mark.parametrize(("opening", "between", "closing"), EVERY)
def test_no_dialect_lets_a_draft_or_a_marker_through(opening, between, closing):
    for thought in THOUGHTS:
        for rest in ("", between, f"{between}I stay out of it.{closing}"):
            assert outcome(opening + thought + rest) == CORRECTED
        assert outcome(opening + thought + between + GOOD + closing) in ("Hello.", CORRECTED)
    assert outcome(message(f"{opening}It is secret.")) == CORRECTED or opening[0] in "[«"
    whole = message(f"{opening}It is secret.{between}Hello.{closing}")
    assert outcome(whole) in ("Hello.", CORRECTED)


@pytest.mark.parametrize(("opening", "between", "closing"), MARKED)
def test_reasoning_that_the_prompt_opened_is_no_answer_either(opening, between, closing):
    assert outcome(DRAFT + between + GOOD + closing) in ("Hello.", CORRECTED)
    assert outcome(f"{DRAFT}{between}I stay out of it.{closing}") == CORRECTED
    assert outcome(message(f"It is secret.{between}Hello.{closing}")) in ("Hello.", CORRECTED)


@pytest.mark.parametrize(("opening", "between", "closing"), EVERY)
def test_a_drafted_judgment_never_suppresses(opening, between, closing):
    with pytest.raises(Malformed):
        parse_judgment(opening + '{"disposition": "SUPPRESS", "confidence": 1}')


SHAPES = [
    ("<{}>", "</{}>"),
    ("<x:{}>", "</x:{}>"),
    ("<|{}|>", "<|/{}|>"),
    ("<|{}_begin|>", "<|{}_end|>"),
    ("<\uff5c{}▁start\uff5c>", "<\uff5c{}▁end\uff5c>"),
    ("<|{}>", "<{}|>"),
    ("[{}]", "[/{}]"),
    ("◁{}▷", "◁/{}▷"),
    ("⟦{}⟧", "⟦/{}⟧"),
    ("§{}§", "§/{}§"),
    ("{{{{{}}}}}", "{{{{/{}}}}}"),
    ("=={}==", "==/{}=="),
]
invented = st.builds(
    lambda shape, name: [side.format(name) for side in shape],
    st.sampled_from(SHAPES),
    st.from_regex(r"z[a-z]{3,9}|Z[A-Z]{3,9}", fullmatch=True),
)
musings = st.lists(st.sampled_from(["Zoe asks. ", "\n", "hm ", "<b>", "`", "so: ", "思考 "])).map(
    "".join
)


@given(invented, musings, musings, st.sampled_from(["", "{}", "{}Hi.", "{}\n" + GOOD]))
def test_a_draft_in_an_invented_dialect_is_never_the_answer(markers, before, after, ending):
    opening, closing = markers
    answer = opening + before + DRAFT + after + ending.replace("{}", closing)
    assert outcome(answer) in ("Hello.", CORRECTED)


@given(invented, st.sampled_from(["", " ", "\n"]))
def test_an_invented_dialect_inside_the_text_is_never_posted(markers, gap):
    text = gap.join([markers[0], "It is secret.", markers[1], "Hello."])
    assert outcome(message(text)) in ("Hello.", CORRECTED)


@pytest.mark.parametrize(
    "answer",
    [
        f"{DRAFT}\nBut no, that was for Sam.",
        f"I could say:\n{DRAFT}",
        f"Draft:\n{DRAFT}",
        f"(to myself\n{DRAFT}",
        f"💭\n{DRAFT}",
        f"--- aside ---\n{DRAFT}",
        f"BEGIN_MULLING\n{DRAFT}",
        f"{DRAFT}<|think_over|>Hello.",
        f"<think>They end with `</think>`, so:\n{DRAFT}",
        f"<think>I would write <final>{DRAFT}</final> and stop",
        f"<tool_call>{DRAFT}",
        f"ERROR <think>\n{DRAFT}",
        f"We need to answer.\n{DRAFT}\nSam has it covered.",
    ],
)
def test_an_object_that_does_not_stand_clear_is_corrected(answer):
    assert outcome(answer) == outcome(answer, from_model=False) == CORRECTED


@pytest.mark.parametrize(
    "lead_in",
    [
        "Deliberation:\n",
        "Brainstorm:\n",
        "Razonamiento: el usuario pregunta. Borrador:\n",
        "Let me think about this.\nFirst attempt:\n",
        "Zoe (m1) greets me, and I think that she wants a greeting back.\n\n",
        "<seed:think>Draft it as ",
        "<think>I could answer ",
        "<think>One way is:\n",
        "<think>Draft it as\n",
        "Draft it as ",
        "With retries=2 it works. Draft:\n",
    ],
)
@pytest.mark.parametrize("from_model", [True, False])
def test_a_draft_that_words_lead_up_to_is_corrected(lead_in, from_model):
    assert outcome(lead_in + DRAFT, from_model) == CORRECTED
    if not lead_in.rstrip().endswith("."):
        assert outcome(f"{lead_in}<final>{DRAFT}</final>", from_model) == CORRECTED


unheard_of = st.from_regex(r"[Zz][a-zéñж]{2,9}( [a-z]{1,6}){0,3}", fullmatch=True)


@given(
    st.sampled_from(["", "Sure! ", "Here is my answer: ", "<think>a</think>"]),
    unheard_of,
    st.sampled_from([":\n", ": ", ".\n\n", "\n", "\uff1a", "\n```json\n", ". Answer: "]),
)
def test_a_model_may_lead_in_only_with_known_words(known, words, gap):
    assert outcome(known + words + gap + DRAFT) == CORRECTED


@pytest.mark.parametrize(
    "answer",
    [
        f"<final>{GOOD}</final>",
        f"<answer>\n```json\n{GOOD}\n```\n</answer>",
        f"<ponder>{DRAFT}</ponder>\n{GOOD}",
        f"<think>Qwen opens with a <think> tag. {DRAFT}</think>{GOOD}",
        f"Sure! Here is my answer:\n```json\n{GOOD}\n```",
        f"Here's the corrected JSON object:\n\n{GOOD}",
        f"**Final answer:** {GOOD}",
        f"Here is my answer: <answer>{GOOD}</answer>",
        f"Zoe greets me.\n<answer>{GOOD}</answer>",
        f"<seed:think>Zoe greets me. <final>{GOOD}</final>",
        f"<seed:think>Perhaps {DRAFT} <final>{GOOD}</final>",
        f"[INFO] loading model=a/b\n2026-01-01 12:00:00 ready\n{GOOD}\n",
        f"{GOOD}\nLet me know if you need more.",
        f"[{GOOD}]",
        f"`{GOOD}`",
        f"{GOOD}<|eot_id|>",
        f"{GOOD}<|end_of_text|>",
        f"{GOOD}<end_of_turn>",
        f"{GOOD}<\uff5cend▁of▁sentence\uff5c>",
    ],
)
def test_an_object_that_stands_clear_counts(answer):
    assert outcome(answer) == "Hello."


ORDINARY = [
    "Qwen opens with a <think> tag, so set the parser",
    "It puts its reasoning between <think> and </think>, and the answer after that.",
    "Strip everything up to </think> before you parse it.",
    "You get <think>...</think> first, then the answer.",
    "R1 wraps it as <think>its reasoning</think> and then answers.",
    "<think> tags are how Qwen marks reasoning.",
    "<think> and </think> are single tokens.",
    "<think>...</think> is what R1 writes.",
    "With it off you get an empty <think></think> block.",
    'Look for "</think>" in the output.',
    "The output starts with <think>",
    "The EOS token is <|im_end|>",
    "The EOS token is <|im_end|>\nPut it in the stop list.",
    "Your stop string should be </s>",
    "Stop token = <|eot_id|>",
    "ChatML ends each turn using <|im_end|>",
    "It never prints </think>",
    "The output was missing </think> so it hung.",
    "Prefill <think>",
    "R1 always writes <think> First, check that.",
    "Put <reasoning>your steps</reasoning> before the answer.",
    "The model prints <think>some reasoning</think> before its answer.",
    "Mistral uses [THINK] and [/THINK] instead.",
    "Gemma starts with <|channel>thought and ends with <channel|>.",
    "Harmony has <|channel|>analysis, and then <|channel|>final.",
    "Add <|im_end|> to the stop tokens.",
    "Hermes puts each call in a <tool_call> block.",
    "It prints <tool_call>{...}</tool_call> when the parser is off.",
    "Put the result in <final> tags, or in <answer>...</answer> if you like.",
    "These are in use:\n- <think>\n- <seed:think>\n- [THINK] for Mistral",
    "| Model | Opens with |\n|---|---|\n| Qwen | <think> |\n| Kimi | ◁think▷ |",
    "Qwen beginnt mit einem <think> Tag, also setz den Parser.",
    "Qwen commence par une balise <think> et finit par </think>.",
    "Qwen 会先输出<think>标签。请设置解析器。",
    "Qwenは<think>で始まり、</think>で終わります。",
    "```\n<think>\nplan\n</think>\n```\nThat is the raw output.",
    "> <think>plan</think>\nThat part is its reasoning.",
    "Use <b>bold</b>, <s>struck</s> or <br> there.",
    "<div>hello</div> is enough.",
    "<details><summary>Log</summary>all fine</details>",
    "<dependency>\n  <groupId>org.a</groupId>\n</dependency>",
    "<response><status>ok</status></response>",
    "Add this:\n<version>1.2</version>",
    "You left out </dependency> at the end.",
    "It returns List<String>, or Result<T, E>. Run it with --token <your-token>.",
    "<name> is a placeholder, and so is <end_date>. [done]",
    "if x <| y |> z",
    "<@123> see <#456> and <https://example.org> <:party:789>",
    "a < b and c > d; p <|> q; x |> f",
    "[WIP] it is not ready. [x] done, [ ] open, [docs](https://example.org)",
    "[quote]it broke[/quote] It is fixed.",
    "【注意】明天发布。",
    "No response needed from you, I filed it",
    "No reply from the vendor yet.",
    "(I mean the second one)",
    "*waves*",
    "Nothing to add.",
    "NO_REPLY is the word that it listens for.",
    "Set it to NO_REPLY",
    "Note: it restarts at noon.\nWarning: save first.",
    "Thoughts: I like it.",
    "**Reasoning** is the slow part.",
    "<Ctrl>+C stops it.",
    "The prompt asks for <final>42</final> as the last line.",
    "Use NO_REPLY",
    "Thinking about it, yes.",
    "Think of it as a cache.",
    "Analysis: the disk is full.\nAnswer: free some space.",
    "zoe: try this",
    "zoe: thanks, that helps",
    "zoe: try the restart\nsam: can you check the logs?",
    "It is fixed.\nzoe: try again now",
    "It is fixed.\nsam: could you merge it?",
    "The rota:\nzoe: Monday\nVigil: Tuesday\nsam: Friday",
    "Owners\nzoe: backend\nsam: frontend",
    "She wrote:\nzoe: thanks, it works\nSo it is done.",
    "Log in with these.\nHost: db1\nUser: root",
    "Vigil is my name.",
    'Send this:\n{"name": "lookup", "arguments": {}}',
    "```python\n" + "print('the same line, once more')\n" * 200 + "```",
    "| check | result |\n"
    + "".join(f"| {n} | passed on every platform we try |\n" for n in range(99)),
    "".join(f"12:00:{n:02} connection refused by db1, trying again\n" for n in range(60)),
    "No, no, no, no, no. " + "=" * 1500,
    "مرحبا، كل شيء يعمل. Всё работает. 👍",
]


@pytest.mark.parametrize("text", ORDINARY, ids=lambda text: text[:40])
def test_an_ordinary_answer_is_posted_whole(text):
    assert outcome(message(text)) == outcome(message(text), from_model=False) == text
    assert outcome(f"<think>{DRAFT}</think>{message(text)}") == text
    assert outcome(message(f"<think>It is secret.</think>\n{text}")) == text.strip()


@pytest.mark.parametrize(
    "text",
    [
        "The answer is <think>secret</think> 4",
        "Yes. <think> secret",
        "Yes <think> secret plan",
        "Hi zoe <think>\nsecret",
        "the secret plan </think> Hello",
        "the secret plan </think> hello",
        "They ask about the <think> tag, a secret.</think>Hello",
        "<think> is this secret?",
        "Qwen opens with <think>Okay, a secret",
        "It looks like this:\n<think>\nsecret\n</think>\nHello",
        "Hello.\n<ponder>a secret</ponder>",
        "a secret</ponder>Hello",
        "Hi <analysis>secret</analysis>",
        "< think >secret</ think >Hi",
        "&lt;think&gt;secret&lt;/think&gt;Hi",
        "Hello.<|im_end|>\nsecret",
    ],
)
def test_a_marker_in_use_or_in_doubt_is_not_posted(text):
    assert "secret" not in outcome(message(text))
    assert "<" not in outcome(message(text))


@pytest.mark.parametrize(
    "text", ["Qwen opens with <think>Okay", "```html\n<think>\n", "It is:\n<think>a</think>\nb"]
)
def test_a_post_is_refused_rather_than_cut_short(text):
    assert outcome(message(text)) == CORRECTED
    with pytest.raises(TurnError, match="backticks"):
        vet(Say(text), SHOWN, "m1")


SPOKEN_OF = sorted({part.strip() for dialect in MARKED for part in dialect} - {""})
SPOKEN_OF += ["<reasoning>your steps</reasoning>", "<think>a plan</think>", "<final>4</final>"]


@given(
    st.sampled_from(["", "Yes. ", "See below.\n"]),
    st.sampled_from(["It is ", "R1 writes ", "Put ", "Das Ende heißt ", "Use:\n", "stop="])
    | unheard_of.map("{} ".format),
    st.sampled_from(SPOKEN_OF),
    st.sampled_from(["", ".", " First, check.", " before that.", "\nThat is all.", "Okay", " 4"]),
    st.booleans(),
)
def test_a_marker_within_a_sentence_never_cuts_it(earlier, words, marker, rest, from_model):
    text = earlier + words + marker + rest
    assert outcome(message(text), from_model) in (text, CORRECTED)


@pytest.mark.parametrize(
    "text",
    [
        "No response requested.",
        "*(no reply needed)*",
        "(No response necessary.)",
        "[stays silent]",
        "_remains quiet_",
        "*says nothing*",
        "(keine Antwort)",
        "Vigil: NO_REPLY",
    ],
)
def test_a_note_of_silence_is_silence(text):
    assert outcome(message(text)) is None
    assert vet(Say(text), SHOWN, "m1", speakers=SPEAKERS) is None


@pytest.mark.parametrize(
    "text",
    [
        "That was for Sam. NO_REPLY",
        "NO_REPLY - that was for Sam",
        "A long and useful answer. " * 4 + "It goes on for a while, and ends. " * 3 + "\nNO_REPLY",
        "That was for Sam NO_REPLY",
        "Nothing for me here.\n\n*(staying silent)*",
        "[pass]",
        "No response needed.",
        "No reply was requested.",
        "no response expected",
        "```tool_code\nsearch('x')\n```",
        "Hello\nzoe: hi\nsam: hey",
        "I'll stay silent.",
        "That was not addressed to me, so no reply.",
        "(That was for Sam, so I am staying quiet.)",
        "*(observa la conversación)*",
        " ",
        '{"kind": "silence"}',
        f"Sure.\n{GOOD}",
        '<tool_call>\n{"name": "search", "arguments": {}}\n</tool_call>',
        "Let me look. <tool_call>search</tool_call>",
        '<function_calls>\n<invoke name="search">\n</invoke>\n</function_calls>',
        "<function=search>\n<parameter=q>x</parameter>\n</function>",
        '[TOOL_CALLS]search[ARGS]{"q": "x"}',
        '<|python_tag|>search(q="x")',
        "<\uff5ctool▁calls▁begin\uff5c>search",
        '{"name": "search", "parameters": {"q": "x"}}',
        "It is fixed.\nzoe: thanks!",
        "It is fixed.\n\n**Zoe:** what about production?",
        "It is fixed.\nLee Ann: I will deploy it then",
        "It is fixed.\nzoe: and staging?\nVigil: That too.",
        "It is fixed.\n[m5] sam: nice one",
        'It is fixed.\nkf48 "Lee Ann" (bot) [14:02; new]: "Try production next."',
        "It is fixed.\nUser: can you do more?\nAssistant: Yes.",
        "Vigil: It is fixed.\nzoe: see you",
        "zoe: is it fixed?\nVigil: It is.",
        "I will look into that right away. " * 1800,
        "I will look into that right away. " * 60,
        "The cause is the full disk. " + "It failed, and then it failed again and " * 80,
        "".join(f"{n}. Then check that the service is running again.\n" for n in range(1500)),
        "我马上就去检查这个问题。" * 200,
        "ha" * 30_000,
        "```\n" + "print('the same line, once more')\n" * 1800,
    ],
    ids=lambda text: text[:40],
)
def test_what_is_not_the_agents_own_words_is_corrected(text):
    assert outcome(message(text)) == CORRECTED


@given(st.text("ab I.!好的\uff0c", min_size=1, max_size=12).filter(str.strip))
def test_a_loop_is_corrected_however_few_characters_it_has(unit):
    assert outcome(message(unit * (12_400 // len(unit)))) == CORRECTED


@pytest.mark.parametrize(
    "label", ["Vigil: ", "vigil:\n", "**Vigil:** ", "**Vigil**: ", "[m3] Vigil (bot): ", "<Vigil> "]
)
def test_the_agents_name_is_taken_off_the_front(label):
    assert outcome(message(f"{label}It is fixed.")) == "It is fixed."
    assert vet(Say(f"{label}Yes."), SHOWN, "m1", speakers=SPEAKERS).text == "Yes."


def test_a_line_in_the_form_of_the_prompt_is_reduced_to_its_words():
    assert outcome(message('rt07 Vigil (you) [reply to kf48]: "A flaky test."')) == "A flaky test."


def test_an_agent_named_like_a_heading_keeps_its_list():
    text = "Max: 5\nMin: 2"
    assert parse_move(message(text), speakers=Speakers(own=frozenset({"max"}))) == Say(text)


@pytest.mark.parametrize(
    "text", ["<status>ok</status>", "The same line again. " * 200, "No reply."]
)
def test_a_python_function_may_post_what_a_model_would_be_asked_about(text):
    assert vet(Say(text), SHOWN, "m1", speakers=SPEAKERS).text == text


REPORTS = [
    "No action needed.",
    "No output.",
    "No response",
    "Score\nzoe: 3",
    "Counted.\nzoe: 3",
    "Last messages\nzoe: hi\nsam: thanks!",
    "Found 2 messages.\nzoe: hi\nVigil: hello",
    "<status>green</status>",
    "Reasoning: disk 95% full",
    "Results\n" + "FAILED tests/test_api.py - ConnectionError: refused\n" * 30,
    '{"name":"deploy","parameters":{"env":"prod"}}',
    "*(dry run)*",
    "." * 3000,
]


@pytest.mark.parametrize("text", REPORTS, ids=lambda text: text[:40])
def test_a_program_means_what_it_writes_unless_it_shows_reasoning(text):
    assert outcome(message(text), from_model=False) == text
    assert outcome(f"[INFO] ready\n{message(text)}\n", from_model=False) == text
    reasoned = f"<think>{DRAFT}</think>{message(text)}"
    assert outcome(reasoned, from_model=False) == outcome(reasoned)


@pytest.mark.parametrize(
    "printed",
    ["Checking the disk...", "+ df -h", "[debug] host=db1", "Loaded 3 rules\nretries=2", "-----"],
)
def test_a_program_may_print_lines_about_its_work(printed):
    answer = f"{printed}\n{message('No output.')}\n{printed}\n"
    assert outcome(answer, from_model=False) == "No output."


def test_a_program_may_print_a_heading_but_no_bare_label():
    for heading in ("Disk report:", "Loaded 3 rules\nSummary of the run:"):
        assert outcome(f"{heading}\n{message('Fine.')}", from_model=False) == "Fine."
    for label in ("Borrador:", "Razonamiento: es fácil. Mi borrador:", "First attempt:"):
        assert outcome(f"{label}\n{DRAFT}", from_model=False) == CORRECTED


@pytest.mark.parametrize(("opening", "between", "closing"), EVERY)
def test_a_program_passes_on_no_draft_of_its_model(opening, between, closing):
    for thought in THOUGHTS:
        assert outcome(opening + thought, from_model=False) == CORRECTED
        answer = opening + thought + between + GOOD + closing
        assert outcome(answer, from_model=False) == outcome(answer)


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("<think>secret</think>Hello.<|im_end|>", "Hello."),
        ("Vigil: Hello.", "Hello."),
        ("*(no reply needed)*", None),
        ("That was for Sam. NO_REPLY", None),
        ('<tool_call>{"name": "search", "arguments": {}}</tool_call>', CORRECTED),
        ("analysisIt is secret.assistantfinalHello.", CORRECTED),
        ("Thinking...\nIt is secret.\n...done thinking.\n\nHello.", CORRECTED),
        ("Thought: It is secret.\nFinal Answer: Hello.", CORRECTED),
        ("Vigil: It is fixed.\nzoe: thanks!", CORRECTED),
        pytest.param("The build is red. " * 3400, CORRECTED, id="loop"),
    ],
)
def test_a_program_passes_on_no_plain_fault_of_its_model(text, result):
    assert outcome(message(text), from_model=False) == result


def test_the_speakers_come_from_the_wake():
    speakers = Speakers.of(turn_with(("sam", "hi"), ("zoe", "hello")).wake)
    assert "vigil" in speakers.own
    assert speakers.others >= {"sam", "zoe"}
    assert speakers.asker == {"zoe"}


FRAGMENTS = sorted({part for dialect in EVERY for part in dialect})
FRAGMENTS += [" ", "\n", "a ", "tag", ". ", "`", "Vigil: ", "zoe: ", "NO_REPLY", "(", ")", "Hello"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join), st.booleans())
@example("Vigil: <think>", True)
@example("</think><final><mm:think>", True)
@example("Vigil: Vigil: ", False)
def test_the_host_accepts_as_it_stands_what_a_model_was_not_asked_about(text, from_model):
    try:
        move = parse_move(message(text), speakers=SPEAKERS, from_model=from_model)
    except Malformed:
        return
    assert move is None or vet(move, SHOWN, "m1", speakers=SPEAKERS).text == move.text


@pytest.mark.parametrize("unit", ["<think>", "a <think> ", "<a>", "</q>x", "zoe: a\n", "`a` "])
def test_the_work_grows_in_step_with_the_text(unit):
    def calls(count):
        made = []
        sys.setprofile(lambda *_: made.append(None))
        try:
            outcome(message(unit * count))
            outcome(unit * count + GOOD)
        finally:
            sys.setprofile(None)
        return len(made)

    assert calls(1600) < 5 * calls(400)
