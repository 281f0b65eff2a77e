"""The text of ensembles' configs, and repositories of them."""

from harness import models


def port(kind, name, dims="[2]", datatype="FP32", more=""):
    return f'{kind} {{ name: "{name}" data_type: TYPE_{datatype} dims: {dims} {more} }}\n'


def ports(inputs="x", outputs="y", batch=8, **form):
    """Names are parted by spaces."""
    listed = [port("input", name, **form) for name in inputs.split()]
    listed += [port("output", name, **form) for name in outputs.split()]
    return f"max_batch_size: {batch}\n" + "".join(listed)


def step(model, takes="x", gives="y", version=-1):
    """A map is a dictionary, or the one tensor that is the model's "x" or "y"."""
    text = f'step {{ model_name: "{model}" model_version: {version}'
    for field, own, links in [("input_map", "x", takes), ("output_map", "y", gives)]:
        for key, value in (links if isinstance(links, dict) else {own: links}).items():
            text += f' {field} {{ key: "{key}" value: "{value}" }}'
    return text + " }\n"


def ensemble(*steps, tensors=None):
    return f'platform: "ensemble"\n{tensors or ports()}ensemble_scheduling {{\n{"".join(steps)}}}\n'


def write_repository(folder, **entries):
    """Each is a config, an ONNX model, or a config and then a model for each version."""
    for name, entry in entries.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        parts = list(entry) if isinstance(entry, tuple) else [entry]
        if isinstance(parts[0], str):
            (folder / name / "config.pbtxt").write_text(parts.pop(0))
        for version, proto in enumerate(parts, 1):
            models.save(proto, folder / name / str(version) / "model.onnx")
    return folder
