"""One process of a distributed run. It stores what it saw, for `test_distribution.py` to judge."""

import pickle
import sys
from contextlib import nullcontext
from pathlib import Path

import keras
import numpy as np
from keras import ops

import keras_dataio as kd

BACKEND = keras.backend.backend()


def table(rows, **options):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, 3)).astype("float32")
    return kd.from_dict({"x": x, "y": (x.sum(1) > 0).astype("float32")}, label="y", **options)


def classifier(*layers, **options):
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dense(1, "sigmoid")])
    metrics = ["accuracy", keras.metrics.TruePositives(name="hits")]
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy", metrics=metrics, **options)
    return model


def corpus():
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(list("abcdef"), rng.integers(1, 12))) for _ in range(21)]
    return kd.from_dict({"line": lines}, label="line", fields={"line": kd.Text()})


def mixture():
    parts = [corpus().select(slice(5)), corpus().select(slice(5, 21))]
    return kd.mix(parts, rows_per_epoch=24, batch_size=8, buckets=2)


def wide():
    model, rng = classifier(keras.layers.Dense(4, name="wide")), np.random.default_rng(0)
    model.set_weights([rng.normal(size=own.shape) for own in model.weights])
    return model


def halves():
    """Each copy of `wide` lies on two devices."""
    devices = keras.distribution.list_devices()
    mesh = keras.distribution.DeviceMesh((len(devices) // 2, 2), ["batch", "model"], devices)
    layouts = keras.distribution.LayoutMap(mesh)
    layouts["wide/kernel"] = (None, "model")
    return keras.distribution.ModelParallel(layout_map=layouts, batch_dim_name="batch")


class Unshared(keras.Sequential):
    def train_step(self, batch):
        self.zero_grad()
        loss = self.compute_loss(y=batch[1], y_pred=self(batch[0]))
        loss.backward()
        self.optimizer.apply([own.value.grad for own in self.weights], self.weights)
        return {"loss": loss}


def language_model(data):
    keras.utils.set_random_seed(1)
    inputs = data.inputs()
    embedded = keras.layers.Embedding(data.num_classes, 4, mask_zero=True)(inputs)
    model = keras.Model(inputs, keras.layers.Dense(data.num_classes, "softmax")(embedded))
    model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy")
    return model


class Interrupt(keras.callbacks.Callback):
    def __init__(self, steps):
        super().__init__()
        self.left = steps

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if not self.left:
            raise KeyboardInterrupt


def interrupted_fit(model, data, folder, steps, **options):
    callbacks = [kd.Checkpoint(folder, every_steps=1), Interrupt(steps)]
    try:
        model.fit(data, callbacks=callbacks, verbose=0, **options)
    except KeyboardInterrupt:
        return
    raise AssertionError("The run ended before it was interrupted.")


class Fingerprints(keras.layers.Layer):
    """Keeps the sum of each image that it gets, on each replica."""

    def __init__(self):
        super().__init__()
        self.sums = self.add_weight(shape=(4,), initializer="zeros", trainable=False)

    def call(self, images):
        sums = ops.sum(images, axis=(1, 2, 3))
        self.sums.assign(ops.pad(sums, [[0, 4]])[:4])
        return images


class Draws(keras.layers.Identity):
    """Draws as `Dropout` does without a seed."""

    def draw(self):
        return keras.random.dropout(ops.ones(64), 0.5).tolist()

    def call(self, x):
        self.last = self.draw()
        return x


def two_outputs():
    """With the means of its two losses over the data."""
    x = np.random.default_rng(0).normal(size=(17, 3)).astype("float32")
    inputs = keras.Input((3,))
    heads = {key: keras.layers.Dense(1, None, False, "zeros", name=key)(inputs) for key in "ab"}
    model = keras.Model(inputs, heads)
    model.compile("sgd", {"a": "mse", "b": "mae"})
    data = kd.from_dict({"x": x, "a": x[:, 0], "b": x[:, 1]}, label=["a", "b"])
    return model, data, [np.square(x[:, 0]).mean(), np.abs(x[:, 1]).mean()]


def scenarios(folder, rank, scope):
    for rows, size in ((17, 8), (405, 32)):
        seen = []
        data = table(rows).map(lambda x, y, seen=seen: (seen.extend(x[:, 0].tolist()), (x, y))[1])
        with scope():
            model = classifier()
        history = model.fit(data, validation_data=table(rows), batch_size=size, epochs=2, verbose=0)
        yield f"history {rows}", history.history
        yield f"seen {rows}", seen
        yield f"weights {rows}", model.get_weights()
    for rows in (1, 3, 17, 405):
        yield f"scores {rows}", model.evaluate(table(rows), batch_size=8, verbose=0)
        yield f"predictions {rows}", model.predict(table(rows), batch_size=8, verbose=0)

    with scope():
        grouped = classifier(steps_per_execution=3)
    grouped.set_weights(model.get_weights())
    for rows in (17, 23, 25):
        yield f"grouped scores {rows}", grouped.evaluate(table(rows), batch_size=8, verbose=0)
    yield "grouped predictions", grouped.predict(table(23), batch_size=8, verbose=0)

    with scope():
        model, data, expected = two_outputs()
    scores = model.evaluate(data, batch_size=8, verbose=0, return_dict=True)
    yield "two outputs", ([scores["a_loss"], scores["b_loss"]], expected)

    with scope():
        model = language_model(corpus())
    yield "text loss", model.evaluate(corpus(), batch_size=8, verbose=0)
    model.fit(corpus().select(slice(20)), batch_size=8, verbose=0)
    yield "text weights", model.get_weights()

    for name, layer in (
        ("ours", kd.layers.ColorJitter),
        ("keras's", keras.layers.RandomBrightness),
    ):
        with scope():
            layers = [Fingerprints(), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)]
            network = keras.Sequential([keras.Input((4, 4, 3)), *layers])
            model = kd.AugmentedModel(network, [layer(0.3, seed=0)])
            model.compile("sgd", keras.losses.CategoricalCrossentropy(from_logits=True))
        same = {"image": np.full((5, 4, 4, 3), 100, "uint8"), "y": [0, 1, 0, 1, 0]}
        model.fit(kd.from_dict(same, label="y"), batch_size=4, verbose=0)
        copies = getattr(layers[0].sums.value, "values", None) if BACKEND == "tensorflow" else None
        yield f"sums {name}", [own.numpy() for own in copies or [layers[0].sums]]
        yield (
            f"image loss {name}",
            model.evaluate(kd.from_dict(same, label="y"), batch_size=4, verbose=0),
        )

    if BACKEND == "torch":
        draws = Draws()
        classifier(draws).fit(table(4), verbose=0)
        yield "unseeded", (list(draws.last), draws.draw())

    def noisy():
        with scope():
            keras.utils.set_random_seed(0)
            dropouts = [keras.layers.Dropout(0.3, seed=seed) for seed in (2, None)]
            return classifier(keras.layers.BatchNormalization(), *dropouts)

    options = {"batch_size": 8, "epochs": 2}
    model = noisy()
    yield "whole", (model.fit(table(37), verbose=0, **options).history, model.get_weights())
    interrupted_fit(noisy(), table(37), folder / "same", 8, **options)
    model, checkpoint = noisy(), kd.Checkpoint(folder / "same", every_seconds=0.001)
    history = model.fit(table(37), verbose=0, callbacks=[checkpoint], **options).history
    yield "resumed", (history, model.get_weights())

    with scope():
        model, leaving = classifier(), classifier()
    model.fit(table(36), verbose=0, callbacks=[kd.Checkpoint(folder / "from one")], **options)
    yield "from one", model.get_weights()
    interrupted_fit(leaving, table(36), folder / "to one", 8, **options)

    with scope():
        model = language_model(mixture())
    model.fit(mixture(), epochs=2, verbose=0)
    yield "mixture", model.get_weights()

    if BACKEND == "torch":
        model = Unshared([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        try:
            model.fit(table(16), verbose=0)
        except RuntimeError as error:
            yield "unshared", str(error)
    if BACKEND == "tensorflow":
        strategy = model.distribute_strategy
        dataset = strategy.distribute_datasets_from_function(
            lambda context: table(17).to_tf_dataset(8, input_context=context)
        )
        yield "parts", [[y.numpy() for y in labels.values] for _, labels in dataset]
    if BACKEND == "jax":
        with halves().scope():
            model = wide()
            interrupted_fit(model, table(36), folder / "halves", 7, **options)
            model.fit(table(36), verbose=0, callbacks=[kd.Checkpoint(folder / "halves")], **options)
            scores = model.evaluate(table(17), batch_size=8, verbose=0)
            yield "halves", (scores, model.predict(table(17), batch_size=8, verbose=0))

    model = leaving
    attempts = {
        "odd batch": lambda: model.fit(table(17), batch_size=7, verbose=0),
        "other data": lambda: model.fit(table(17).select(np.arange(16) + rank), verbose=0),
        "other seed": lambda: model.fit(table(17, seed=rank), verbose=0),
    }
    for name, attempt in attempts.items():
        try:
            attempt()
            yield name, None
        except ValueError as error:
            yield name, str(error)


def join(address, rank, processes, devices):
    """Returns the scope to build models in."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * devices
        )
        return tf.distribute.MirroredStrategy([f"CPU:{n}" for n in range(devices)]).scope
    if BACKEND == "torch":
        import torch.distributed

        torch.distributed.init_process_group(
            "gloo", f"file://{address}", rank=rank, world_size=processes
        )
        return nullcontext
    import jax

    jax.config.update("jax_num_cpu_devices", devices)
    if processes > 1:
        jax.distributed.initialize(
            address, processes, rank, None, "deactivate", coordinator_bind_address=address
        )
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    return nullcontext


if __name__ == "__main__":
    folder, address, *numbers = sys.argv[1:]
    rank, processes, devices = map(int, numbers)
    results = dict(scenarios(Path(folder), rank, join(address, rank, processes, devices)))
    Path(folder, f"{rank}.pickle").write_bytes(pickle.dumps(results))
