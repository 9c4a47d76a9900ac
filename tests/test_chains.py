import gc
import json
import re
import runpy
import timeit
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
from helpers import BACKEND, encode_image, numbered, run_python, whole

import keras_dataio as kd
from keras_dataio.chains import sampling

jax = pytest.importorskip("jax")
pytestmark = [
    pytest.mark.skipif(BACKEND != "jax", reason="a chain does not use Keras's backend"),
    pytest.mark.filterwarnings("ignore:A cache of"),
]

ROOT = Path(__file__).parents[1]
ORDERS = ["random", "shuffled", "epochs", "ordered"]


def scanned(chain, state, steps):
    """The last state, and the batches and masks of a compiled loop."""

    def step(state, _):
        state, *given = chain.next(state)
        return state, given

    state, (batches, masks) = jax.lax.scan(step, state, length=steps)
    return state, batches, masks


def stepped(chain, state, steps):
    """The row numbers and masks of a Python loop."""
    rows, masks = [], []
    for _ in range(steps):
        state, batch, mask = chain.next(state)
        rows.append(numbers(batch)), masks.append(mask.tolist())
    return rows, masks


def numbers(batch):
    return np.asarray(batch[0])[..., 0].astype(int).tolist()


def cached(rows, batch_size, order, count, **start):
    state = kd.Chain(numbered(rows), batch_size, order=order, cache_size=count).init(**start)
    return np.array(numbers(state.cache)), np.asarray(state.mask)


def counted(rows):
    """An adapter, and the list in which it notes each batch that the host makes."""
    made = []
    return numbered(rows).map(lambda x, y: made.append(len(x)) or (x, y)), made


def test_an_ordered_cache_wraps_and_masks():
    with pytest.warns(UserWarning, match="4 batches of 2 holds more than all 5 rows"):
        rows, mask = cached(5, 2, "ordered", 4)
    assert rows.tolist() == [[0, 1], [2, 3], [4, 0], [0, 1]]
    assert mask.dtype == bool and mask.tolist() == [[1, 1], [1, 1], [1, 0], [1, 1]]
    assert cached(5, 4, "ordered", 3)[0].tolist() == [[0, 1, 2, 3], [4, 0, 1, 2], [0, 1, 2, 3]]
    with warnings.catch_warnings(action="error"):
        cached(8, 2, "ordered", 4), kd.Chain(numbered(5), 2)


def test_random_rows_are_uniform_independent_and_replaced():
    rows, mask = cached(7, 2, "random", 4900)
    assert mask.all()
    other = cached(7, 2, "random", 4900, seed=1)[0]
    for a, b in (rows.T, (rows[1:, 0], rows[:-1, 1]), (rows[:, 0], other[:, 0])):
        pairs = np.bincount(a * 7 + b, minlength=49)
        assert ((pairs - 100) ** 2 / 100).sum() < 90  # Chi-square, of 48 degrees.


@pytest.mark.parametrize(("rows", "size"), [(1, 1), (5, 2), (7, 5), (8, 7), (9, 9), (70_001, 999)])
def test_shuffled_passes_are_whole_and_no_batch_has_a_row_twice(rows, size):
    passes = 3 if rows > 100 else 40
    found, mask = cached(rows, size, "shuffled", -(-rows * passes // size))
    laid = found.ravel()[: rows * passes].reshape(passes, rows)
    assert mask.all() and (np.sort(laid) == np.arange(rows)).all()
    assert np.diff(np.sort(found)).all()
    assert rows == 1 or len(np.unique(laid, axis=0)) > passes / 2


def test_any_position_can_be_entered_directly():
    rng = np.random.default_rng(0)
    for order in ORDERS * 4:
        rows = int(rng.integers(2, 14))
        size = int(rng.integers(rows // 2, rows + 1))
        expected, masks = cached(rows, size, order, 40, seed=3)
        chain = kd.Chain(numbered(rows), size, order=order, cache_size=1)
        for position in rng.permutation(40):
            state = chain.init(3, position)
            assert numbers(state.cache) == [expected[position].tolist()]
            assert state.mask.tolist() == [masks[position].tolist()]


def test_epochs_end_with_masked_copies_of_row_0_and_mix_sorted_rows():
    rows, mask = (own.reshape(3, 1008) for own in cached(1000, 16, "epochs", 3 * 63))
    assert mask[:, :1000].all() and not mask[:, 1000:].any() and not rows[:, 1000:].any()
    assert (np.sort(rows[:, :1000]) == np.arange(1000)).all()
    assert np.abs(np.corrcoef([*rows[:, :1000], np.arange(1000)]) - np.eye(4)).max() < 0.15


@pytest.mark.parametrize("order", ORDERS)
def test_a_seed_gives_one_stream_whatever_the_cache(order):
    data = numbered(11, seed=5)
    expected = tuple(own.tolist() for own in cached(11, 4, order, 13, seed=5))
    for options in ({"cache_size": 1}, {"cache_size": 5}, {"cache_size": 2, "on_device": True}):
        chain = kd.Chain(data, 4, order=order, **options)
        _, batches, masks = scanned(chain, chain.init(), 13)
        assert (numbers(batches), masks.tolist()) == expected == stepped(chain, chain.init(5), 13)
    for seed in (6, 5 + 2**32):
        assert (stepped(chain, chain.init(seed), 13) == expected) == (order == "ordered")


def sampled(rows_per_epoch=None):
    """Adapters whose rows 0 to 39, 40 to 44 and 45 to 49 have the shares 1, 3 and 0."""
    x = np.random.default_rng(0).permutation(50)
    data = kd.from_dict({"x": x[:, None] * 1.0, "y": np.digitize(x, [40, 45])}, label="y")
    parts = [data.select(np.digitize(x, [40, 45]) == k) for k in range(3)]
    yield kd.mix(parts, [1, 3, 0], rows_per_epoch=rows_per_epoch)
    yield data.balanced(weights={1: 3, 2: 0}, rows_per_epoch=rows_per_epoch)


def assert_shares(rows):
    expected = np.repeat([1 / 160, 3 / 20], [40, 5]) * np.size(rows)
    assert ((np.bincount(np.ravel(rows)) - expected) ** 2 / expected).sum() < 85  # Of 44 degrees.


@pytest.mark.parametrize("order", ORDERS[:3])
def test_mixed_and_balanced_data_keep_their_shares(order):
    for data, other in zip(sampled(20), sampled(24), strict=True):
        chain = kd.Chain(data, 8, order=order, cache_size=300)
        state = chain.init(3)
        rows, mask = np.array(numbers(state.cache)), np.array(state.mask)
        assert_shares(rows[mask])
        assert chain.batches_per_pass == 3 and mask.sum() == (2000 if order == "epochs" else 2400)
        if order != "random":
            passes = data.with_recipe(seed=3).batches(20, shuffle=True, epochs=4)
            assert rows[mask][:80].reshape(4, 20).tolist() == list(map(numbers, passes))
        held = kd.Chain(data, 8, order=order, cache_size=2, on_device=True)
        saved = chain.save(chain.init(3, position=7))
        assert numbers(scanned(held, held.restore(saved), 9)[1]) == rows[7:16].tolist()
        with pytest.raises(kd.DataError, match="rows_per_epoch"):
            kd.Chain(other, 8, order=order).restore(saved)


def test_a_key_samples_by_the_shares_and_a_full_pass_does_not():
    for data in sampled(20):
        chain, expected = kd.Chain(data, 8, on_device=True), numbers(whole(data))
        draw = jax.jit(jax.vmap(kd.Chain.sample, (None, 0)))
        assert_shares(numbers(draw(chain, jax.random.split(jax.random.key(0), 300))))
        assert numbers(chain.map(lambda batch: batch)) == expected
        ordered = kd.Chain(data, 10, order="ordered", cache_size=5)
        assert np.ravel(numbers(ordered.init().cache)).tolist() == expected


def test_the_host_is_called_only_when_the_cache_is_empty():
    data, made = counted(100)
    chain = kd.Chain(data, 5, cache_size=10)
    run = jax.jit(lambda state, steps: scanned(chain, state, steps), static_argnums=1)
    for steps, refills in ((10, 0), (11, 1), (35, 3)):
        state = chain.init()
        made.clear()
        jax.block_until_ready(run(state, steps))
        assert made == [5] * 10 * refills


def test_vmap_runs_independent_chains_without_more_calls_to_the_host():
    data, made = counted(100)
    chain = kd.Chain(data, 5, order="shuffled", cache_size=10)
    expected = [stepped(chain, chain.init(seed), 25)[0] for seed in range(3)]
    states = chain.init(range(3))
    made.clear()
    states, batches, _ = jax.vmap(lambda state: scanned(chain, state, 25))(states)
    assert numbers(batches) == expected and len(made) == 3 * 2 * 10
    saved = json.loads(json.dumps(chain.save(states)))
    assert (saved["seed"], saved["position"]) == ([0, 1, 2], [25] * 3)
    # Their caches may also run out at different steps.
    states = jax.tree.map(lambda *own: np.stack(own), chain.init(0), chain.next(chain.init(1))[0])
    batches = jax.vmap(lambda state: scanned(chain, state, 24)[1])(states)
    assert numbers(batches) == [expected[0][:24], expected[1][1:]]


DEVICES = """
import jax, numpy as np, keras_dataio as kd
from jax.sharding import Mesh, NamedSharding, PartitionSpec

mesh, each = Mesh(jax.devices(), "chains"), PartitionSpec("chains")
data = kd.from_dict({"x": np.arange(50.0)})
for on_device in (False, True):
    chain = kd.Chain(data, 4, order="shuffled", cache_size=3, on_device=on_device)
    run = lambda state: jax.lax.scan(lambda s, _: chain.next(s)[:2], state, length=8)[1]
    alone = {seed: run(chain.init(seed)) for seed in (0, 1)}
    for seeds in ([0, 1], [1, 1]):
        states, expected = chain.init(seeds), np.stack([alone[seed] for seed in seeds])
        spread = jax.device_put(states, NamedSharding(mesh, each))
        manual = jax.shard_map(jax.vmap(run), mesh=mesh, in_specs=each, out_specs=each)
        for found in jax.pmap(run)(states), jax.jit(manual)(spread), jax.jit(jax.vmap(run))(spread):
            print(np.array_equal(found, expected))
"""


def test_chains_and_replicas_on_several_devices():
    process = run_python(
        DEVICES, XLA_FLAGS="--xla_force_host_platform_device_count=2", JAX_PLATFORMS="cpu"
    )
    assert process.stdout.split() == ["True"] * 12, process.stderr


@pytest.mark.parametrize("order", ORDERS)
def test_a_state_saved_at_any_step_goes_on_with_the_next_batch(order):
    chain = kd.Chain(numbered(7), 3, order=order, cache_size=4)
    other = kd.Chain(numbered(7), 3, order=order, cache_size=3, on_device=True)
    state = chain.init(2**64 - 1)
    rows, masks = stepped(chain, state, 12)
    for step in range(10):
        text = json.dumps(chain.save(state))
        saved = json.loads(text)
        for reader in (chain, other, chain):
            assert stepped(reader, reader.restore(saved), 12 - step) == (rows[step:], masks[step:])
        assert json.dumps(saved) == text and len(text) < 500
        state, _, _ = chain.next(state)


def test_a_saved_state_refuses_other_options_by_name():
    chain = kd.Chain(numbered(7), 3)
    saved = chain.save(chain.init())
    for other, message in (
        (kd.Chain(numbered(8), 3), r"rows \(7 against 8\), the values of .x."),
        (kd.Chain(numbered(7, seed=1), 3), r"seed \(0 against 1\)"),
        (kd.Chain(numbered(7), 2, order="epochs"), r"batch_size \(3 against 2\), order"),
    ):
        with pytest.raises(ValueError, match=message):
            other.restore(saved)
    with pytest.raises(ValueError, match="the dict that `save` returned"):
        chain.restore(chain.init())


def test_a_stale_state_replays_its_batches():
    chain = kd.Chain(numbered(50), 4, cache_size=2)
    state, run = chain.init(), jax.jit(lambda state: scanned(chain, state, 7))
    later, first, _ = run(state)
    assert numbers(run(later)[1]) != numbers(first) == numbers(run(state)[1])


@pytest.mark.parametrize("start", [2**31 - 2, 2**32 - 2, 2**62])
def test_large_positions_do_not_wrap(start):
    chain = kd.Chain(numbered(7), 1, order="ordered", cache_size=2)
    state, batches, _ = scanned(chain, chain.init(position=start), 5)
    assert numbers(batches) == [[(start + step) % 7] for step in range(5)]
    assert chain.save(state)["position"] == start + 5
    for order in ORDERS[:3]:
        far, near = (cached(99, 9, order, 4, position=at)[0] for at in (start + 2**32, start))
        assert (far != near).any()


@pytest.mark.parametrize("order", ORDERS)
def test_large_counts_do_not_wrap(order):
    count = 2**33 + 5
    own = sampling.Sampling(count, 1000, order)
    rows, mask = own.rows(0, own.batches_per_pass - 2, 4)
    assert rows.min() >= 0 and 2**32 < rows.max() < count
    assert mask.sum() == (4000 if order in ORDERS[:2] else 3000 + count % 1000)
    assert len(np.unique(rows[mask])) == mask.sum()


def test_a_pass_is_shuffled_once_however_many_refills_and_chains(monkeypatch):
    built, shuffler = [], sampling.shuffler
    monkeypatch.setattr(sampling, "shuffler", lambda *given: built.append(1) or shuffler(*given))
    chain = kd.Chain(numbered(101), 4, order="shuffled", cache_size=2)
    jax.block_until_ready(jax.vmap(lambda s: scanned(chain, s, 60))(chain.init(range(3))))
    assert len(built) == 3 * 3


@pytest.mark.parametrize("on_device", [False, True])
def test_a_full_pass_sees_each_row_once(on_device):
    chain = kd.Chain(numbered(11), 4, cache_size=2, on_device=on_device)
    squares = np.arange(11) ** 2
    np.testing.assert_equal(np.array(chain.map(lambda batch: batch[0][:, 0] ** 2)), squares)
    found = jax.jit(lambda own: own.map(lambda row: {"a": row[0] @ row[0]}, batched=False))(chain)
    np.testing.assert_equal(np.array(found["a"]), squares)

    def add(total, batch, mask):
        return total + (batch[0][:, 0] + 1) @ mask, (mask, batch[0][:, 0])

    total, (masks, rows) = chain.scan(add, 0.0)
    assert total == 66 and masks.sum(1).tolist() == [4, 4, 3]
    assert rows.tolist() == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 0]]
    total, (_, rows) = chain.scan(add, 0.0, per_row=True)
    assert total == 66 and rows.tolist() == list(range(11))
    loss = jax.grad(lambda w: chain.map(lambda batch: (w * batch[0]) ** 2).sum())
    assert loss(3.0) == 6 * squares.sum()
    with pytest.raises(ValueError, match=r"each of the batch's 4 rows.*`chain\.scan`"):
        chain.map(lambda batch: batch[0].sum())


def test_a_full_pass_reads_little_beyond_the_end():
    data, made = counted(100)
    chain = kd.Chain(data, 10, cache_size=9)
    made.clear()
    assert len(np.array(chain.map(lambda batch: batch[1]))) == sum(made) == 100


def test_data_on_the_device_is_sampled_by_key_without_the_host():
    chain = kd.Chain(numbered(5000), 3000, on_device=True)
    draw, key = jax.jit(kd.Chain.sample), jax.random.key(0)
    program = draw.lower(chain, key).as_text()
    assert "callback" not in program and len(program) < 40_000  # Nor are the rows a constant.
    rows = np.array(numbers(draw(chain, key)))
    assert rows.tolist() == numbers(chain.sample(key)) != numbers(draw(chain, jax.random.key(1)))
    assert len(set(rows)) < 2400 and np.abs(np.bincount(rows // 1000) - 600).max() < 90


def test_text_weights_labels_and_maps_come_as_the_adapter_gives_them(write):
    words = {"a": write("b\nb c d\nc\nd d\n", "a"), "b": write("e f\nf\ne e e e\nf\n", "b")}
    table = {"u": [1.0, 2, 3, 4], "v": list("abab"), "y": [0, 1, 1, 0], "w": [1.0, 2, 3, 4]}
    packs = dict.fromkeys(words, kd.Text(pack_to=16))
    for data in (
        kd.from_aligned_text(words, label="b", buckets=[4]),
        kd.from_aligned_text(words, label="b", fields=packs),
        kd.from_dict(table, label="y", weight="w", pack=True),
        kd.from_dict(table, label=["y", "u"]),
        kd.from_dict({"steps": [[1.0], [2.0, 3.0], [], [4.0]]}),
        kd.from_dict(table).map(lambda x: ({"twice": 2 * x["u"]}, {"z": x["y"]})),
    ):
        expected = whole(data)
        for on_device in (False, True):
            chain = kd.Chain(data, 3, cache_size=1, on_device=on_device)
            found = jax.device_get(chain.map(lambda batch: batch))
            jax.tree.map(lambda *both: np.testing.assert_equal(*both, strict=True), found, expected)
        for axes in ((), (3,), (2, 3)):
            specs = jax.tree.map(lambda own, axes=axes: (*axes, *own.shape[1:], own.dtype), found)
            for given in (chain.spec(*axes), chain.zeros(*axes)):
                assert jax.tree.map(lambda own: (*own.shape, own.dtype), given) == specs
        assert not any(own.any() for own in jax.tree.leaves(chain.zeros(3)))
        assert (chain.num_rows, chain.batches_per_pass) == (4, 2)


def test_each_draw_of_an_image_has_its_own_crop():
    pixels = np.random.default_rng(0).integers(256, size=(24, 24, 3), dtype="uint8")
    fields = {"image": kd.Image(8, crop="random")}
    data = kd.from_dict({"image": [encode_image(pixels)]}, fields=fields)

    def crops(seed, **options):
        chain = kd.Chain(data, 1, **options)
        return np.array(scanned(chain, chain.init(seed), 6)[1])

    first = crops(0, cache_size=4)
    assert first.dtype == np.uint8 and np.array_equal(first, crops(0, cache_size=1))
    assert len(np.unique([*first, *crops(1, cache_size=6)], axis=0)) == 12
    assert (crops(0, order="ordered", on_device=True) == whole(data)).all()
    assert (kd.Chain(data, 1).map(lambda image: image) == whole(data)).all()
    twice = kd.from_dict({"image": [encode_image(pixels)] * 2}, fields=fields)
    batches = np.array(kd.Chain(twice, 2, cache_size=8).init().cache)
    assert (batches[:, 0] != batches[:, 1]).any(axis=(1, 2, 3)).all()  # Also within a batch.
    with pytest.raises(ValueError, match="freeze the random crops of 'image'"):
        kd.Chain(data, 1, on_device=True)


def broken_images():
    images = [encode_image(np.zeros((4, 4, 3), "uint8"))] * 6
    images[4] = images[4][:40]
    return kd.from_dict({"a/image": images, "x": np.arange(6.0)}, fields={"a/image": kd.Image(2)})


def test_excluded_keys_are_checked_at_once_and_never_read():
    found = kd.Chain(broken_images(), 2, exclude="a/image").map(lambda x: x)
    assert list(found) == ["x"] and found["x"].tolist() == [0, 1, 2, 3, 4, 5]
    mapped = numbered(4).map(lambda x, y: ({"a": x, "b": -x}, y))
    assert list(kd.Chain(mapped, 2, exclude=["a"]).init().cache[0]) == ["b"]
    with pytest.raises(ValueError, match="names 'imgae', but the keys of `x` are 'a_image', 'x'"):
        kd.Chain(broken_images(), 2, exclude=["imgae"])
    with pytest.raises(ValueError, match="must leave a key"):
        kd.Chain(mapped, 2, exclude=["a", "b"])


def test_bad_data_is_named_inside_and_outside_a_compiled_loop():
    chain = kd.Chain(broken_images(), 2, order="ordered", cache_size=1)
    state = chain.next(chain.next(chain.init())[0])[0]
    with pytest.raises(kd.DataError, match="row 4, column 'a/image'") as plain:
        chain.next(state)
    with pytest.raises(Exception, match=re.escape(f"DataError: {plain.value}")):
        jax.block_until_ready(scanned(chain, chain.init(), 3))
    assert scanned(chain, chain.init(), 2)[1]["x"].tolist() == [[0, 1], [2, 3]]


def test_bad_arguments_raise_at_once():
    data = numbered(40)
    chain = kd.Chain(data)
    assert chain.batch_size == 32
    for call, message in (
        (lambda: kd.Chain(data, 41), "at most the number of rows, 40"),
        (lambda: kd.Chain(data, 0), "`batch_size` must be"),
        (lambda: kd.Chain(data, cache_size=0), "`cache_size` must be"),
        (lambda: kd.Chain(data, order="shuffle"), "`order` must be one of"),
        (lambda: kd.Chain({"x": [1]}), "kd.from_dict"),
        (lambda: chain.init(-1), "`seed` must be an integer"),
        (lambda: chain.init("12"), "`seed` must be an integer"),
        (lambda: chain.init(2**64), r"below 2\*\*64"),
        (lambda: chain.init([]), "at least one"),
        (lambda: chain.init(jax.random.PRNGKey(0)), "not a JAX array or key"),
        (lambda: chain.init(0, 1.5), "`position` must be"),
        (lambda: chain.next(chain.init([0, 1])), r"jax.vmap\(chain.next\)"),
        (lambda: chain.sample(jax.random.key(0)), "needs `on_device=True`"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_a_dropped_chain_frees_its_data():
    def used():
        data = numbered(9)
        chain = kd.Chain(data, 2, order="epochs", cache_size=2)
        stepped(chain, chain.init(), 5)
        jax.block_until_ready(jax.jit(lambda state: scanned(chain, state, 5))(chain.init()))
        return weakref.ref(data.source)

    source = used()
    gc.collect()
    assert source() is None


def test_a_step_of_a_scan_does_not_copy_the_cache():
    data = kd.from_dict({"x": np.zeros((64, 256), "float32")})

    def seconds(cache_size):
        chain = kd.Chain(data, 8, cache_size=cache_size)

        def step(state, _):
            state, x, _ = chain.next(state)
            return state, x.sum()

        run, state = jax.jit(lambda own: jax.lax.scan(step, own, length=2048)[1]), chain.init()
        return min(timeit.repeat(lambda: run(state).block_until_ready(), number=1, repeat=3))

    # Copying 16 MiB at each step would take about a hundred times as long.
    assert seconds(2048) < 10 * seconds(32)


def test_langevin_dynamics_recover_the_posterior():
    example = runpy.run_path(str(ROOT / "examples" / "langevin.py"))
    samples, (x, y) = example["main"](), example["observations"]()
    # The prior acts as one more observation of each weight.
    design = np.vstack([x / example["NOISE"], np.eye(3) / example["PRIOR"]])
    mean = np.linalg.lstsq(design, np.append(y / example["NOISE"], np.zeros(3)), rcond=None)[0]
    standard = (samples - mean) @ np.linalg.cholesky(design.T @ design)
    assert np.abs(standard.mean(0)).max() < 0.15
    assert np.abs(np.cov(standard.T) - np.eye(3)).max() < 0.25


def test_the_page_runs():
    names = {}
    for block in re.findall("```python\n(.*?)```", (ROOT / "docs/jax.md").read_text("utf-8"), re.S):
        exec(block, names)
    np.testing.assert_allclose(names["weights"], [1, -2, 0.5], atol=0.01)
    assert names["errors"].shape == (1000,) and names["total"] < 0.01
