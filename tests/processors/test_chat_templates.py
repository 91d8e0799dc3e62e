"""Which text is an answer, in the templates that TRL ships, held against their training variants."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.chat_models import trl_template
from support.peers import Lazy

from shardsmith import Reject
from shardsmith.corpus import Conversation
from shardsmith.processors.qwen_vl.answers import ChatTemplate

real_render = Lazy("transformers.utils.chat_template_utils:render_jinja_template")

SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}
WITH_PARTS = ("qwen2_5_vl", "qwen3_vl", "smolvlm", "idefics3")
CALL = '{"name": "rain", "arguments": {"city": "Köln"}}'
TOOLS = (
    '{"tools": [{"name": "rain", "description": "<b>", "parameters": {"type": "object", "properties": {}}}]}'
)
CHAT = [("user", "One?"), ("assistant", "Yes."), ("user", "Two?"), ("assistant", "No.")]
WITH_CALL = [("user", "Rain?"), ("function_call", CALL), ("observation", "dry"), ("assistant", "No.")]


def conversation(turns, extra="{}"):
    return Conversation.of(
        {"messages": [{"role": role, "content": text} for role, text in turns], "extra": extra}
    )


def template(name):
    return ChatTemplate(trl_template(name), SPECIAL, takes_parts=name.startswith(WITH_PARTS))


def answers(pieces):
    return [piece.text for piece in pieces if piece.is_trained]


def marked(name, chat):
    """The text that transformers renders, and what is within `{% generation %}`."""
    messages = chat.messages
    if not name.startswith(WITH_PARTS):
        messages = [one | {"content": "".join(part["text"] for part in one["content"])} for one in messages]
    (text,), (spans,) = real_render(
        [messages], chat.tools, None, trl_template(name), return_assistant_tokens_mask=True, **SPECIAL
    )
    return text, [text[start:end] for start, end in spans]


@pytest.mark.parametrize(
    ("name", "has_tools"),
    [
        *((name, False) for name in ("qwen2_5_vl", "smolvlm", "idefics3", "smollm2", "gemma3", "llama3")),
        *((name, False) for name in ("mistral", "deepseekv3", "phi4")),
        # The last loops over copies of the messages.
        *((name, True) for name in ("qwen3_vl", "qwen2_5", "llama3_1", "mistral_medium_3_5")),
    ],
)
def test_answers_are_those_of_the_training_variant(name, has_tools):
    plain, training = template(name), template(f"{name}_training")
    for chat in [conversation(CHAT), *[conversation(WITH_CALL, TOOLS)] * has_tools]:
        text, expected = marked(f"{name}_training", chat)
        assert "".join(piece.text for piece in plain.pieces(chat)) == marked(name, chat)[0]
        assert answers(plain.pieces(chat)) == answers(training.pieces(chat)) == expected
        assert "".join(piece.text for piece in training.pieces(chat)) == text


MARKERS = [
    "<|im_start|>",
    "<|im_end|>",
    "assistant\n",
    "user\n",
    "\n",
    "{% generation %}",
    "{{ 1 }}",
    "a",
    " ",
]
typed = st.lists(st.sampled_from(MARKERS), min_size=1, max_size=6).map("".join)


@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl"])
def test_no_typed_marker_moves_an_answer(name):
    qwen = template(name)

    @given(st.lists(st.tuples(st.sampled_from(["user", "assistant"]), typed), min_size=1, max_size=5))
    def check(turns):
        expected = [f"{text}<|im_end|>\n" for role, text in turns if role == "assistant"]
        assert answers(qwen.pieces(conversation(turns))) == expected

    check()


def test_a_template_without_tools_is_given_calls_as_text():
    qwen = template("qwen2_5_vl")
    assert not qwen.takes_tools
    calls = answers(qwen.pieces(conversation(WITH_CALL, TOOLS)))
    assert calls == answers(template("qwen3_vl").pieces(conversation(WITH_CALL, TOOLS)))
    assert CALL in calls[0]


def test_calls_in_turns_of_their_own_are_one_answer():
    calls, results = [("tool_call", CALL)] * 2, [("tool_response", "dry")] * 2
    chat = conversation(
        [("developer", "Hi"), CHAT[0], ("model", "I look."), *calls, *results, ("bot", "No.")]
    )
    call = f"\n<tool_call>\n{CALL}\n</tool_call>"
    assert answers(template("qwen3_vl").pieces(chat)) == [
        f"I look.{call}{call}<|im_end|>\n",
        "No.<|im_end|>\n",
    ]
    assert chat.ends == (1, 2, 5, 6, 7, 8)


@pytest.mark.parametrize("mark", ['"loss": false', '"weight": 0', '"loss_weight": 0.0', '"train": false'])
def test_an_answer_can_be_kept_out_of_the_loss(mark):
    chat = conversation(CHAT, '{"messages": [{}, {' + mark + '}, {}, {"weight": 1}]}')
    for name in ("qwen3_vl", "qwen3_vl_training"):
        assert answers(template(name).pieces(chat)) == ["No.<|im_end|>\n"]


def test_an_end_mark_outside_the_authors_marks_is_trained_on():
    answer = "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}"
    source = (
        "{% for m in messages %}{{ m.role }}: "
        + answer
        + "{% else %}{{ m.content }}{% endif %}</s>{% endfor %}"
    )
    assert answers(ChatTemplate(source, {}, takes_parts=False).pieces(conversation(CHAT))) == [
        "Yes.",
        "</s>",
        "No.",
        "</s>",
    ]


def test_text_on_both_sides_of_an_image_is_not_taken_for_lost():
    mistral = ChatTemplate(trl_template("mistral_medium_3_5"), SPECIAL, takes_parts=True)
    assert answers(mistral.pieces(conversation([("user", "And <image>?"), CHAT[1]]))) == ["Yes.</s>"]


def test_a_call_in_qwens_spelling_gets_that_of_the_template():
    spelled = [*WITH_CALL[:1], ("assistant", f"<tool_call>\n{CALL}\n</tool_call>"), *WITH_CALL[2:]]
    llama = template("llama3_1")
    assert llama.pieces(conversation(spelled, TOOLS)) == llama.pieces(conversation(WITH_CALL, TOOLS))


@pytest.mark.parametrize(
    ("name", "turns", "problem"),
    [
        ("qwen3_vl", [*CHAT, ("system", "Be brief."), *CHAT], "leaves out turn 5, of system"),
        ("qwen3_vl", [("narrator", "Rain."), *CHAT], "leaves out turn 1, of narrator"),
        ("gemma3", [CHAT[0], *CHAT], "roles must alternate"),
        ("gemma4", WITH_CALL, "writes a tool's result into an answer"),
    ],
)
def test_what_a_template_would_drop_or_mangle_is_rejected(name, turns, problem):
    with pytest.raises(Reject, match=problem):
        template(name).pieces(conversation(turns))


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'template.py' %}", "no loader"),
        ("{% for %}", "Expected"),
        ("{{ messages | length }}", "changes the text"),
        ("Hello", "leaves out turn 1"),
        ("{% for m in messages %}{% generation %}{{ m }}{% endgeneration %}{% endfor %}", "cannot be told"),
    ],
)
def test_a_template_stays_in_its_sandbox_and_must_show_its_answers(source, problem):
    with pytest.raises(Reject, match=problem):
        ChatTemplate(source, {}, takes_parts=False)
