"""Epochs, shuffles, weights, buckets, ranks and resuming."""

import itertools
import json
import pickle
from collections import Counter
from functools import partial

import numpy as np
import pytest
from loading import check_frequencies, column, pairs, same_batches, write

import reelstore as rs

DRAWS = {"clip": rs.Clip(2), "crop": rs.RandomCrop(3), "hflip": 0.5}
ORDERS = [
    {},
    {"shuffle": True},
    {"shuffle": True, "drop_last": True},
    {"shuffle": True, "repeat": 2, "bucket": True},
    {"weights": "label"},
    {"shuffle": True, "clip": rs.Clip(4, mode="all")},
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    samples = pairs([(1 + n * 7 % 13, 5, 6) for n in range(53)])
    labels = ["rare" if n < 3 else "usual" if n < 50 else None for n in range(53)]
    samples = [{**sample, "label": label} for sample, label in zip(samples, labels, strict=True)]
    return write(tmp_path_factory.mktemp("order") / "videos.reel", samples)


def test_by_default_samples_come_in_order(store):
    loader = rs.Loader(store, batch_size=10)
    assert [len(batch["key"]) for batch in loader] == [10] * 5 + [3]
    assert (len(loader), column(loader)) == (6, list(range(53)))
    assert column(rs.Loader(store, 10, drop_last=True)) == list(range(50))
    assert list(rs.Loader(store, 54, drop_last=True)) == []


def test_the_index_refers_to_the_store_given(store):
    batches = list(rs.Loader(store.select([40, 7, 22]), 2, True))
    assert [[40, 7, 22][index] for index in column(batches)] == column(batches, "number")


def test_every_iter_starts_the_next_epoch_except_after_set_epoch(store):
    make = partial(rs.Loader, store, 8, True, **DRAWS)
    loader = make()
    epochs = [list(loader) for _ in range(4)]
    assert all(sorted(column(epoch)) == list(range(53)) for epoch in epochs)
    assert len({tuple(column(epoch)) for epoch in [*epochs, make(seed=1)]}) == 5
    loader.set_epoch(1)
    same_batches(loader, epochs[1])
    next(iter(loader))
    same_batches(loader, epochs[3])
    loader.sampler.set_epoch(2)
    same_batches(loader, epochs[2])
    batches = iter(loader)
    loader.set_epoch(0)
    same_batches(batches, epochs[0])
    same_batches(loader, epochs[1])


def test_two_iterators_do_not_disturb_each_other(store):
    loader, twin = (rs.Loader(store, 8, True) for _ in range(2))
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    same_batches(first + second, [*twin, *twin])
    assert loader.state_dict() == twin.state_dict()


def test_a_shuffle_puts_any_sample_anywhere_and_after_any_other(store):
    loader = rs.Loader(store[:12], 12, True, fields=["number"], threads=1)
    orders = np.array([column(loader) for _ in range(1500)])
    check_frequencies((orders * 12 + np.arange(12)).ravel(), np.ones((12, 12)))
    check_frequencies(orders[:, 4] * 12 + orders[:, 5], 1 - np.eye(12))
    check_frequencies(orders[:-1, 0] * 12 + orders[1:, 0], np.ones((12, 12)))


def test_a_long_shuffle_keeps_no_neighbours_together(store):
    order = np.array(column(rs.Loader(store.select([0] * 20_000), 5000, True, fields=["number"])))
    assert np.array_equal(np.sort(order), np.arange(20_000))
    check_frequencies(order // 1000 * 20 + np.arange(20_000) // 1000, np.ones(400))
    check_frequencies(np.diff(order) % 20_000 // 100, np.ones(200))
    check_frequencies(np.diff(order) % 200, np.ones(200))


def test_repeat_draws_each_sample_again_with_other_draws(store):
    batches = list(rs.Loader(store, 16, True, repeat=3, **DRAWS))
    assert Counter(column(batches)) == dict.fromkeys(range(53), 3)
    assert len(set(zip(column(batches), map(tuple, column(batches, "_box")), strict=True))) > 120


def test_weights_draw_with_replacement(store):
    weights = [0, 1, 2, 5, 0, 0.5, 0]
    loader = rs.Loader(store[:7], 1000, weights=weights, repeat=1000, fields=["number"])
    first = column(loader)
    assert len(first) == 7000 and first != column(loader)
    check_frequencies(first, weights)


def test_a_columns_name_balances_its_classes(store):
    loader = rs.Loader(store, 1000, weights="label", repeat=200, fields=["number"])
    check_frequencies(column(loader), [1 / 3] * 3 + [1 / 47] * 47 + [0] * 3)


def test_buckets_pad_less_and_still_mix(store):
    def padding(batches):
        return sum(int((batch["frames"].shape[1] - batch["frames_length"]).sum()) for batch in batches)

    loader = rs.Loader(store, 4, True, bucket=True)
    first, second = list(loader), list(loader)
    assert sorted(column(first)) == list(range(53))
    assert padding(first) < padding(rs.Loader(store, 4, True)) / 4
    lengths = [[batch["frames"].shape[1] for batch in epoch] for epoch in (first, second)]
    assert lengths[0] != lengths[1] and lengths[0][:-1] != sorted(lengths[0][:-1])


def ranks_of(store, world_size, batch_size, **options):
    return [
        rs.Loader(store, batch_size, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_get_equal_numbers_of_batches_and_no_item_twice(store, shuffle):
    for items, world_size, batch_size in itertools.product([1, 3, 8, 9, 13, 25], [2, 3, 4], [1, 2, 4]):
        loaders = ranks_of(
            store[:items], world_size, batch_size, shuffle=shuffle, fields=["number"], threads=1
        )
        epochs = [list(loader) for loader in loaders]
        assert [len(epoch) for epoch in epochs] == [len(loader) for loader in loaders]
        assert all(1 <= len(batch["number"]) <= batch_size for epoch in epochs for batch in epoch)
        seen = column(itertools.chain(*epochs))
        assert len(set(seen)) == len(seen) > items - (world_size if shuffle else 1)
        steps = max(map(len, epochs))
        if shuffle or items >= steps * world_size:
            assert {len(epoch) for epoch in epochs} == {steps}
        assert all(loader.state_dict() == loaders[0].state_dict() for loader in loaders)


def steps_of(loaders):
    """Each step's items and draws, over all ranks."""
    names = ("_index", "_frames", "_box", "_flip")
    return [[column(step, name) for name in names] for step in zip(*loaders, strict=True)]


@pytest.mark.parametrize("order", ORDERS, ids=str)
def test_a_step_depends_only_on_the_global_batch_size_and_resumes_in_another_world(store, order):
    make = partial(ranks_of, store[:46], **{**DRAWS, **order})
    (alone,) = make(1, 12)
    expected = steps_of([alone])
    for world_size in (2, 3, 4):
        actual = steps_of(make(world_size, 12 // world_size))
        assert actual[: len(expected) - 1] == expected[:-1]
        assert actual == expected or alone.state_dict()["position"] % 12 < world_size
    before, after = make(3, 4), make(2, 6)
    steps_of([itertools.islice(loader, 2) for loader in before])
    assert before[0].state_dict() == before[2].state_dict()
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    assert steps_of(after) == steps_of(make(2, 6))[2:]


@pytest.mark.parametrize("order", ORDERS, ids=str)
def test_state_resumes_anywhere_to_the_very_same_batches(store, order):
    make = partial(rs.Loader, store, 16, **{**DRAWS, **order})
    loader = make(threads=1)
    states, batches = [loader.state_dict()], []
    for _ in range(3):
        for batch in loader:
            batches.append(batch)
            states.append(json.loads(json.dumps(loader.state_dict())))
    for done, state in enumerate(states[: len(loader) + 2]):
        resumed = make(threads=3)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        same_batches([*resumed, *resumed], batches[done : (done // len(loader) + 2) * len(loader)])


def test_set_epoch_of_the_loaded_epoch_keeps_the_position(store):
    make = partial(rs.Loader, store, 16, True)
    loader = make()
    epochs = [list(loader) for _ in range(3)]
    for done, epoch, expected in [(2, 1, epochs[1][2:]), (2, 2, epochs[2]), (4, 1, []), (4, 2, epochs[2])]:
        loader.set_epoch(1)
        list(itertools.islice(loader, done))
        resumed = make()
        resumed.load_state_dict(loader.state_dict())
        resumed.set_epoch(epoch)
        same_batches(resumed, expected)
        resumed.set_epoch(1)
        same_batches(resumed, epochs[1])


def test_another_store_selection_seed_or_order_refuses_the_state(store, stored):
    state = rs.Loader(store[:20], 4, True).state_dict()
    rs.Loader(store.select(list(range(20))), 5, True, threads=3, fields=["mask"]).load_state_dict(state)
    others = [
        ("store", rs.Loader(stored(pairs([(2, 2)] * 20)), 4, True)),
        ("selection", rs.Loader(store[1:21], 4, True)),
        ("seed", rs.Loader(store[:20], 4, True, seed=1)),
        ("order", rs.Loader(store[:20], 4)),
        *(("order", rs.Loader(store[:20], 4, **order)) for order in ORDERS[2:]),
    ]
    for word, loader in others:
        with pytest.raises(ValueError, match=word):
            loader.load_state_dict(state)
    for broken in ({}, {**state, "position": 21}, {**state, "epoch": "first"}):
        with pytest.raises(ValueError, match="state"):
            rs.Loader(store[:20], 4, True).load_state_dict(broken)


def test_a_pickled_loader_goes_on_where_it_stood(store):
    loader = rs.Loader(store, 8, weights=np.arange(53), **DRAWS)
    batches = iter(loader)
    next(batches)
    same_batches(pickle.loads(pickle.dumps(loader)), batches)
