import numpy as np
import pytest
import scipy.stats
from augmenting import assert_odds, augment, steps

from keras_dataio import layers

RNG = np.random.default_rng(0)


def tagged(count, height=9, width=13):
    """Each pixel of an image holds its row number, which is its class too."""
    rows = np.arange(count, dtype="uint8")
    return {
        "images": np.broadcast_to(rows[:, None, None, None], (count, height, width, 3)).copy(),
        "labels": np.eye(count, dtype="float32"),
        "sample_weights": RNG.random(count, "float32"),
    }


@pytest.mark.parametrize("alpha", [0.2, 1.0, 4.0])
def test_mix_up_blends_pixels_labels_and_weights_by_one_beta_share(alpha):
    images = RNG.integers(0, 256, (1500, 2, 2, 3), "uint8")
    weights = RNG.integers(0, 5, 1500, "int32")
    sample = {"images": images, "labels": np.eye(1500, dtype="float32"), "sample_weights": weights}
    result = augment(layers.MixUp(alpha, seed=0), sample)
    shares = result["labels"]
    np.testing.assert_allclose(shares.sum(1), 1, 1e-5)
    np.testing.assert_allclose(result["images"], np.tensordot(shares, images, 1), atol=1e-3)
    np.testing.assert_allclose(result["sample_weights"], shares @ weights, atol=1e-5)
    edges = scipy.stats.beta(alpha, alpha).ppf(np.linspace(0, 1, 7))
    assert_odds(np.histogram(np.diag(shares), edges)[0])


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_cut_mix_gives_labels_the_true_share_of_the_pixels(batch_size):
    sample = tagged(batch_size)
    sample["segmentation_masks"] = sample["images"][..., 0].astype("int32")
    for result in steps(layers.CutMix(seed=0), sample, 10):
        pixels = result["images"][..., 0]
        shares = (pixels[..., None] == np.arange(batch_size)).mean((1, 2))
        np.testing.assert_allclose(result["labels"], shares, atol=1e-6)
        weights = shares @ sample["sample_weights"]
        np.testing.assert_allclose(result["sample_weights"], weights, atol=1e-6)
        assert np.array_equal(result["segmentation_masks"], pixels)
    assert batch_size == 1 or np.diag(shares).std() > 0.05


def test_cut_mix_pastes_as_much_as_the_papers_method():
    kept = np.diag(augment(layers.CutMix(seed=0), tagged(250, 64, 64))["labels"])
    side, centres = np.sqrt(RNG.random((5000, 1))), RNG.random((5000, 2))
    pasted = ((centres + side / 2).clip(0, 1) - (centres - side / 2).clip(0, 1)).prod(1)
    assert scipy.stats.ks_2samp(1 - kept, pasted).pvalue > 1e-4


@pytest.mark.parametrize("batch_size", [2, 7, 64])
def test_a_choice_between_the_two_is_per_image_and_keeps_the_shares_true(batch_size):
    sample = tagged(batch_size)
    layer = layers.RandomChoice([layers.MixUp(4, seed=0), layers.CutMix(9, seed=0)], [1, 3], seed=0)
    blended = []
    for result in steps(layer, sample, 100):
        means = result["images"].mean((1, 2, 3))
        np.testing.assert_allclose(means, result["labels"] @ np.arange(batch_size), atol=1e-3)
        blended.append(result["images"].std((1, 2, 3)) < 1e-4)
    assert_odds([np.sum(blended), np.size(blended) - np.sum(blended)], [1, 3])


@pytest.mark.parametrize("layer", [layers.MixUp, layers.CutMix])
def test_mixing_without_soft_labels_raises(layer):
    sample = tagged(2)
    with pytest.raises(ValueError, match="no labels"):
        layer()(sample["images"], training=True)
    with pytest.raises(ValueError, match="no labels"):
        layers.RandomApply(layer())(sample["images"], training=True)
    with pytest.raises(ValueError, match="one-hot"):
        layer()({**sample, "labels": np.int32([0, 1])}, training=True)
    with pytest.raises(ValueError, match="boxes"):
        layer()({**sample, "bounding_boxes": np.ones((2, 1, 4))}, training=True)


def test_one_hot_smooths_in_training_only_and_hides_no_bad_label():
    layer, ids = layers.OneHot(4, label_smoothing=0.2), np.int32([3, 0, 4, -1])
    assert np.array_equal(augment(layer, ids[:2, None], False), np.eye(4)[[3, 0]])
    assert np.array_equal(augment(layers.Pipeline([layer]), ids[:2], False), np.eye(4)[[3, 0]])
    found = augment(layer, {"labels": ids})["labels"]
    np.testing.assert_allclose(found[:2], np.eye(4)[[3, 0]] * 0.8 + 0.05, 1e-6)
    assert np.isnan(found[2:]).all()


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_token_dropout_spares_padding_and_ends(batch_size):
    tokens = np.tile(np.int32([1, *range(10, 30), 2, 0, 0]), (batch_size, 1))
    layer = layers.TokenDropout(0.25, seed=0)
    found = np.concatenate(steps(layer, tokens, 40))
    dropped = found != tokens[0]
    assert (found[dropped] == 3).all()
    assert not dropped[:, [0, -3, -2, -1]].any()
    assert_odds([dropped.sum(), 20 * len(found) - dropped.sum()], [1, 3])
    assert len(np.unique(dropped, axis=0)) > 0.8 * len(found)
    assert np.array_equal(augment(layer, tokens, False), tokens)
