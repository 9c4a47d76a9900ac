"""Writes and reads records with protobuf, sharing no code with the package."""

import struct

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def _example_classes(packed):
    """`tf.train.Example` and `SequenceExample`, from protobuf alone."""
    types = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def add(message, name, number, kind, repeated=False, **more):
        label = types.LABEL_REPEATED if repeated else types.LABEL_OPTIONAL
        if isinstance(kind, str):
            kind, more["type_name"] = types.TYPE_MESSAGE, kind
        return message.field.add(name=name, number=number, type=kind, label=label, **more)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    kinds = {"bytes": types.TYPE_BYTES, "float": types.TYPE_FLOAT, "int64": types.TYPE_INT64}
    for number, (name, kind) in enumerate(kinds.items(), 1):
        values = add(file.message_type.add(name=f"{name}List"), "value", 1, kind, repeated=True)
        if name != "bytes":
            values.options.packed = packed
        add(feature, f"{name}_list", number, f".{name}List", oneof_index=0)

    def add_map(name, field, entry_name, value):
        message = file.message_type.add(name=name)
        entry = message.nested_type.add(name=entry_name)
        entry.options.map_entry = True
        add(entry, "key", 1, types.TYPE_STRING)
        add(entry, "value", 2, value)
        add(message, field, 1, f".{name}.{entry_name}", repeated=True)

    add_map("Features", "feature", "FeatureEntry", ".Feature")
    add(file.message_type.add(name="Example"), "features", 1, ".Features")
    add(file.message_type.add(name="FeatureList"), "feature", 1, ".Feature", repeated=True)
    add_map("FeatureLists", "feature_list", "FeatureListEntry", ".FeatureList")
    sequence = file.message_type.add(name="SequenceExample")
    add(sequence, "context", 1, ".Features")
    add(sequence, "feature_lists", 2, ".FeatureLists")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    names = ("Example", "SequenceExample")
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


Example, SequenceExample = _example_classes(True)
UnpackedExample, UnpackedSequenceExample = _example_classes(False)


def _fill(feature, value):
    values = value if isinstance(value, list) else [] if value is None else [value]
    if values:
        kind = {bytes: "bytes", float: "float", int: "int64"}[type(values[0])]
        getattr(feature, f"{kind}_list").value.extend(values)


def serialise(row, message=Example):
    """`None` is a feature with no kind, and a tuple holds the steps of a feature list."""
    if any(isinstance(value, tuple) for value in row.values()):
        message = SequenceExample if message is Example else UnpackedSequenceExample
    example = message()
    features = example.context if hasattr(example, "context") else example.features
    for name, value in row.items():
        if isinstance(value, tuple):
            steps = example.feature_lists.feature_list[name].feature
            for step in value:
                _fill(steps.add(), step)
        else:
            _fill(features.feature[name], value)
    return example.SerializeToString()


def unframed(data):
    """The records of a plain file."""
    at = 0
    while at < len(data):
        (length,) = struct.unpack_from("<Q", data, at)
        record = data[at + 12 : at + 12 + length]
        assert frame(record) == data[at : at + length + 16]
        yield record
        at += length + 16


def parsed(record):
    """Each feature's list of values, and each feature list's tuple of them, by protobuf."""
    example = SequenceExample.FromString(record)

    def values(feature):
        return [*feature.bytes_list.value, *feature.float_list.value, *feature.int64_list.value]

    lists = example.feature_lists.feature_list
    found = {name: tuple(map(values, own.feature)) for name, own in lists.items()}
    for name, feature in example.context.feature.items():
        if name in found:
            found[f"feature_lists/{name}"] = found[name]
        found[name] = values(feature)
    return found


def listed_like(value, reference):
    """One of our cells in the form that `parsed` gives `reference`."""
    values = value if isinstance(value, list) else [] if value is None else [value]
    return (
        tuple(listed_like(step, []) for step in values) if isinstance(reference, tuple) else values
    )


def _masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def frame(record, length=None):
    header = struct.pack("<Q", len(record) if length is None else length)
    return header + _masked_crc(header) + record + _masked_crc(record)


def tfrecord(rows, message=Example):
    return b"".join(frame(serialise(row, message)) for row in rows)
