"""Bringing an earlier release's metrics.json up to date as it is read. No file is changed.

What stands here describes those releases, so it does not follow the code when that moves.
"""

from typing import Any

Metrics = dict[str, Any]

# Schema 1 named uqrun's own parts by their import paths.
SCHEMA_1_TARGETS = {
    "uqrun.calibration.conformal.Aps": "uqrun/aps",
    "uqrun.calibration.conformal.Threshold": "uqrun/threshold",
    "uqrun.calibration.scaling.Temperature": "uqrun/temperature",
    "uqrun.calibration.scaling.Vector": "uqrun/vector",
    "uqrun.data.folders.ImageFolder": "uqrun/image_folder",
    "uqrun.data.folders.MaskFolder": "uqrun/mask_folder",
    "uqrun.data.packed.Cifar10": "uqrun/cifar10",
    "uqrun.data.packed.Idx": "uqrun/idx",
    "uqrun.data.scenes.CamVid": "uqrun/camvid",
    "uqrun.data.scenes.Muad": "uqrun/muad",
    "uqrun.data.scenes.Stanford": "uqrun/stanford",
    "uqrun.data.toy_roads.ToyRoads": "uqrun/toy_roads",
    "uqrun.losses.evidential.Evidential": "uqrun/evidential",
    "uqrun.losses.logits.CrossEntropy": "uqrun/cross_entropy",
    "uqrun.losses.logits.Dice": "uqrun/dice",
    "uqrun.losses.logits.Focal": "uqrun/focal",
    "uqrun.methods.base.Baseline": "uqrun/baseline",
    "uqrun.methods.dec.Dec": "uqrun/dec",
    "uqrun.methods.ensemble.Ensemble": "uqrun/ensemble",
    "uqrun.methods.laplace.Laplace": "uqrun/laplace",
    "uqrun.methods.mc_dropout.McDropout": "uqrun/mc_dropout",
    "uqrun.methods.mcbn.Mcbn": "uqrun/mcbn",
    "uqrun.methods.swag.Swag": "uqrun/swag",
    "uqrun.methods.tta.Tta": "uqrun/tta",
    "uqrun.models.classifiers.CNN": "uqrun/cnn",
    "uqrun.models.classifiers.LeNet": "uqrun/lenet",
    "uqrun.models.libraries.Smp": "uqrun/smp",
    "uqrun.models.libraries.timm_classifier": "uqrun/timm",
    "uqrun.models.unet.UNet": "uqrun/unet",
    "uqrun.training.optimizers.Adam": "uqrun/adam",
    "uqrun.training.optimizers.AdamW": "uqrun/adamw",
    "uqrun.training.optimizers.Sgd": "uqrun/sgd",
    "uqrun.training.settings.TrainerSettings": "uqrun/trainer",
}


def upgrade(metrics: Metrics) -> Metrics:
    if metrics["schema_version"] == 1:
        _from_schema_1(metrics)
    return metrics


def _from_schema_1(metrics: Metrics) -> None:
    config = metrics["config"]
    for node in config.values():
        if isinstance(node, dict) and node.get("_target_") in SCHEMA_1_TARGETS:
            node["_target_"] = SCHEMA_1_TARGETS[node["_target_"]]
    if config["method"]["_target_"] == "uqrun/swag":
        config["method"]["weight_decay"] = 0

    roles: dict[str, dict[str, Any]] = {name: {"kind": "other"} for name in metrics["results"]}
    roles["test"] = {"kind": "main"}
    for shift in config["shifts"]:
        for severity in config["severities"]:
            roles[f"{shift}_{severity}"] = {"kind": "shifted", "shift": shift, "severity": severity}
    metrics["roles"] = roles

    dataset = config["dataset"]
    dataset |= {"range": None, "score_at": "size", "tile": None}
    metrics["task"]["reads_as_0_1"] = True
    if dataset["_target_"] in ("uqrun/image_folder", "uqrun/mask_folder"):
        dataset |= {"group": None, "skip_bad": False}
    if dataset["_target_"] == "uqrun/mask_folder":
        dataset |= {"images": None, "masks": None, "ids": None}
    for section in ("results", "uncalibrated"):
        for result in metrics.get(section, {}).values():
            result |= {"groups": 0, "notes": [], "never_predicted": []}

    _add_settings_for_fine_tuning(config)
    config["conformal"]["per_class"] = False
    config |= {"scores": None, "feature_layer": None, "risk": None, "false_alarms": 0.05}
    if dataset["_target_"] in ("uqrun/camvid", "uqrun/muad", "uqrun/stanford", "uqrun/toy_roads"):
        dataset["ood_classes"] = []
    config["tests"] = {}
    config["trust_code"] = False
    metrics["decisions"] = {"unknown_score": None, "unknown_above": None, "notes": []}
    metrics["features"] = None
    metrics["origin"] = {}  # it recorded neither the training data nor the code
    metrics["files"] = {}  # nor the digests of its files

    # The same convention in other words. Runs share a table only if these are equal.
    metrics["conventions"]["pooling"] = "mean of probabilities; all of a set's labels pooled"
    metrics["schema_version"] = 2


def _add_settings_for_fine_tuning(config: dict[str, Any]) -> None:
    config |= {"start_from": None, "weights_key": None, "extra_metrics": {}, "trackers": []}
    config["dataset"] |= {"scale": None, "jitter": 0}
    config["trainer"] |= {"accumulate": 1, "clip": None, "patience": None, "select": "nll"}
    config["optimizer"]["backbone_lr"] = None
    if config["optimizer"]["_target_"] == "uqrun/sgd":
        config["optimizer"]["nesterov"] = False
    if config["model"]["_target_"] == "uqrun/timm":
        config["model"] |= {"normalise": False, "min_size": 0, "native_size": True}
    if config["model"]["_target_"] == "uqrun/smp":
        config["model"] |= {"normalise": False, "description": None}
