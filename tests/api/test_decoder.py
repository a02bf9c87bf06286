"""Sessions of a tiny decoder. The same tokens must give the same bits, however they come."""

import copy
import os
import pickle
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from click.testing import CliRunner
from frontends.gguf_decoding import assert_close, reference_logits, rewrite
from frontends.gguf_files import tiny_decoder
from support import PATHS

import augend as ag
from augend.cli.commands import augend
from augend.driver.decoders import DecoderModel
from augend.runtime.dynamic import Caller

CONTEXT, POISON = 600, 95
IDS = np.random.default_rng(0).integers(0, POISON, CONTEXT)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("decoder") / "tiny.gguf"
    weights = tiny_decoder(path)
    weights["token_embd.weight"][POISON] = np.nan
    return rewrite(path, weights), weights


@pytest.fixture(scope="module")
def model(file):
    return ag.load_decoder(file[0], context=CONTEXT, threads=2)


@pytest.fixture(scope="module")
def logits(model):
    return model.session().append(IDS, all_logits=True)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32), strict=True)


def in_parts(model, edges):
    chat = model.session()
    return np.concatenate([chat.append(IDS[a:b], all_logits=True) for a, b in pairwise(edges)])


def copies_of_the_cache(model):
    """The buffers that grow with the past, other than by runs of 256 keys."""
    lines = model.ir("tile").splitlines()
    return [line for line in lines if "op.alloc" in line and "past" in line and "256" not in line]


def forbid_imports(monkeypatch):
    monkeypatch.setattr(DecoderModel, "_import", lambda *_: pytest.fail("it was imported again"))


def test_logits_agree_with_float64(file, model, logits):
    assert (model.context, model.vocabulary) == (CONTEXT, 96)
    assert_close(logits, reference_logits(file[1], IDS))


@pytest.mark.parametrize(
    "edges",
    [range(601), range(0, 601, 2), [0, 1, 255, 256, 257, 290, 600], [0, 33, 250, 511, 513, 600]],
)
def test_every_division_of_a_prompt_gives_the_same_bits(model, logits, edges):
    assert_same_bits(in_parts(model, edges), logits)
    assert model.stats.compiles == 0


@pytest.mark.parametrize("count", [1, 5, 256, 257, 600])
def test_by_default_only_the_last_token_gets_logits(model, logits, count):
    assert_same_bits(model.session().append(IDS[:count]), logits[count - 1])


@pytest.mark.parametrize("given", [3, [3], (3,), range(3, 4), np.uint8([3]), np.int64(3)])
def test_ids_are_any_integers(model, given):
    assert_same_bits(model.session().append(given), model.session().append(np.int32([3])))


@pytest.mark.slow
def test_the_context_and_the_threads_change_no_bit(file, logits):
    small = ag.load_decoder(file[0], context=20, threads=1)
    assert_same_bits(in_parts(small, [0, 7, 8, 20]), logits[:20])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"target": path, "threads": 3} for path in PATHS], ids=PATHS)
def test_every_path_gives_the_same_bits(file, logits, options):
    other = ag.load_decoder(file[0], context=5000, **options)
    assert_same_bits(in_parts(other, [0, 299, 300, 600]), logits)


@pytest.mark.slow
@pytest.mark.parametrize("context", [1, 2])
def test_the_shortest_contexts(file, logits, context):
    short = ag.load_decoder(file[0].read_bytes(), context=context)
    assert short.context == context
    assert_same_bits(in_parts(short, range(context + 1)), logits[:context])


@pytest.mark.parametrize("kept", [0, 3, 250, 256])
def test_a_later_token_never_leaks_even_if_it_is_nan(model, logits, kept):
    chat = model.session()
    spoilt = chat.append([*IDS[:kept], *[POISON] * 40], all_logits=True)
    assert_same_bits(spoilt[:kept], logits[:kept])
    assert np.isnan(spoilt[kept:]).all()
    chat.rewind(kept)
    assert len(chat) == kept
    assert_same_bits(chat.append(IDS[kept]), logits[kept])
    assert_same_bits(chat.append(IDS[kept + 1 : kept + 9]), logits[kept + 8])


def test_sessions_run_on_several_threads_at_once(model, logits):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda step: in_parts(model, range(0, 301, step)), [1, 3, 20, 100])
        for result in results:
            assert_same_bits(result, logits[:300])


def test_a_token_copies_no_cache(model):
    chat = model.session()
    chat.append(IDS)
    chat.rewind(CONTEXT - 2)
    chat.append(IDS[-2])
    tracemalloc.start()
    try:
        chat.append(IDS[-1])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * CONTEXT * 16 * 4
    assert model.stats.bytes_copied == 0
    assert not copies_of_the_cache(model)


@pytest.mark.slow
def test_auto_cast_rounds_the_cache_as_it_is_read(file, logits):
    narrow = ag.load_decoder(file[0], precision=ag.Precision(auto_cast="all"))
    rounded = in_parts(narrow, [0, 300])
    assert_close(rounded, logits[:300], 0.05)
    assert_same_bits(in_parts(narrow, [0, 100, 101, 300]), rounded)
    assert not copies_of_the_cache(narrow)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda chat: chat.append([1, 96]), "token 96 is outside the vocabulary"),
        (lambda chat: chat.append([-1]), "token -1 is outside"),
        (lambda chat: chat.append(np.uint64([2**32 + 1])), "token 4294967297 is outside"),
        (lambda chat: chat.append([2**70]), "token_ids holds object"),
        (lambda chat: chat.append([1.0]), "holds float64; give integers"),
        (lambda chat: chat.append([True]), "holds bool"),
        (lambda chat: chat.append("text"), "is text"),
        (lambda chat: chat.append([]), "at least one id"),
        (lambda chat: chat.append([[1, 2]]), r"has shape \(1, 2\)"),
        (lambda chat: chat.append([1] * 596), "has room for 595 more, not 596"),
        (lambda chat: chat.append([1], all_logits="yes"), "True or False"),
        (lambda chat: chat.rewind(6), "from 0 to 5, not 6"),
        (lambda chat: chat.rewind(-1), "not -1"),
        (lambda chat: chat.rewind(2.0), "not 2.0"),
    ],
)
def test_an_error_leaves_the_session_as_it_was(model, logits, call, message):
    chat = model.session()
    chat.append(IDS[:5])
    with pytest.raises(ag.InputError, match=message):
        call(chat)
    assert len(chat) == 5
    assert_same_bits(chat.append(IDS[5]), logits[5])


def test_so_does_an_interrupt_in_a_long_prompt(model, logits, monkeypatch):
    chat, call = model.session(), Caller.__call__
    chat.append(IDS[:5])

    def interrupted(caller, arrays):
        call(caller, arrays)
        if len(arrays[1]) > 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Caller, "__call__", interrupted)
        with pytest.raises(KeyboardInterrupt):
            chat.append([POISON] * 550)
    assert len(chat) == 5
    assert_same_bits(chat.append(IDS[5:]), logits[-1])


def test_a_model_is_cached_and_pickled_but_a_session_is_not(file, model, logits, monkeypatch):
    forbid_imports(monkeypatch)
    cached = ag.load_decoder(file[0], context=CONTEXT, threads=2)
    for other in cached, pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert other.context == CONTEXT
        assert_same_bits(other.session().append(IDS[:9]), logits[8])
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(model.session())


@pytest.mark.slow
def test_augend_compile_fills_the_cache(file, logits, monkeypatch):
    arguments = ["compile", str(file[0]), "--threads", "1"]
    result = CliRunner().invoke(augend, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    forbid_imports(monkeypatch)
    chat = ag.load_decoder(file[0], threads=1).session()
    assert_same_bits(chat.append(IDS[:9]), logits[8])


def test_the_report_bounds_attention_over_the_whole_context(model):
    terms = {each["name"]: each["terms"] for each in model.report.to_dict()["accumulators"]}
    assert (terms["blk.1.attention_3"], terms["blk.0.ffn_down"]) == (CONTEXT, 128)


def test_bad_arguments_of_a_load(file):
    for context in 0, 2.0, True, 1 << 40:
        with pytest.raises(ag.InputError, match="context must be a whole number"):
            ag.load_decoder(file[0], context=context)
    with pytest.raises(ag.InputError, match="cut off"):
        ag.load_decoder(file[0].read_bytes()[:-100])
    with pytest.raises(ag.InputError, match=r"load it with ag\.load_decoder"):
        ag.load(file[0])


def test_a_range_too_long_to_list_is_refused(model):
    with pytest.raises(ag.InputError, match="has room for"):
        model.session().append(range(10**30))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_goes_on_with_a_session_that_another_thread_was_in(model, logits):
    entered, forked, session = threading.Event(), threading.Event(), model.session()

    class Held:
        """Token ids that keep `append` waiting."""

        def __dlpack__(self, **options):
            entered.set()
            forked.wait()
            return IDS[5:7].__dlpack__(**options)

        __dlpack_device__ = IDS.__dlpack_device__

    session.append(IDS[:5])
    with ThreadPoolExecutor(1) as pool:
        appended = pool.submit(session.append, Held())
        entered.wait()
        if not (child := os.fork()):
            try:
                signal.alarm(60)
                os._exit(int((session.append(IDS[5:9]) != logits[8]).any()))
            finally:
                os._exit(2)
        forked.set()
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(appended.result(), logits[6])
