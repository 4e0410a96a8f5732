"""The stable ids of uqrun's own parts. Run folders store these, so that the code is free to move.

An id never changes. A new built-in part gets a line here.
"""

from typing import Any

# By group, since a stored run may name a part only where that kind of part is expected.
PARTS = {
    "dataset": {
        "uqrun/benchmark": "uqrun.data.readers.benchmark.Benchmark",
        "uqrun/camvid": "uqrun.data.readers.camvid.CamVid",
        "uqrun/cifar10": "uqrun.data.readers.cifar10.Cifar10",
        "uqrun/cifar100": "uqrun.data.readers.cifar100.Cifar100",
        "uqrun/coco": "uqrun.data.readers.coco.Coco",
        "uqrun/idx": "uqrun.data.readers.idx.Idx",
        "uqrun/image_folder": "uqrun.data.readers.image_folder.ImageFolder",
        "uqrun/manifest": "uqrun.data.readers.manifest.Manifest",
        "uqrun/mask_manifest": "uqrun.data.readers.manifest.MaskManifest",
        "uqrun/mask_folder": "uqrun.data.readers.mask_folder.MaskFolder",
        "uqrun/muad": "uqrun.data.readers.muad.Muad",
        "uqrun/stanford": "uqrun.data.readers.stanford.Stanford",
        "uqrun/toy_roads": "uqrun.data.readers.toy_roads.ToyRoads",
    },
    "model": {
        "uqrun/cnn": "uqrun.models.classifiers.CNN",
        "uqrun/lenet": "uqrun.models.classifiers.LeNet",
        "uqrun/probe": "uqrun.models.probe.Probe",
        "uqrun/resnet": "uqrun.models.resnet.ResNet",
        "uqrun/smp": "uqrun.models.from_smp.Smp",
        "uqrun/timm": "uqrun.models.from_timm.timm_classifier",
        "uqrun/torchvision": "uqrun.models.from_torchvision.torchvision_model",
        "uqrun/transformers": "uqrun.models.from_transformers.transformers_model",
        "uqrun/unet": "uqrun.models.unet.UNet",
    },
    "method": {
        "uqrun/baseline": "uqrun.methods.baseline.Baseline",
        "uqrun/dec": "uqrun.methods.dec.Dec",
        "uqrun/ensemble": "uqrun.methods.ensemble.Ensemble",
        "uqrun/laplace": "uqrun.methods.laplace.Laplace",
        "uqrun/mc_dropout": "uqrun.methods.mc_dropout.McDropout",
        "uqrun/mcbn": "uqrun.methods.mcbn.Mcbn",
        "uqrun/sngp": "uqrun.methods.sngp.Sngp",
        "uqrun/swag": "uqrun.methods.swag.Swag",
        "uqrun/tta": "uqrun.methods.tta.Tta",
        "uqrun/variational": "uqrun.methods.variational.Variational",
    },
    "scores": {
        "uqrun/combined": "uqrun.scores.combined.Combined",
        "uqrun/knn": "uqrun.scores.knn.Knn",
        "uqrun/mahalanobis": "uqrun.scores.mahalanobis.Mahalanobis",
        "uqrun/relative_mahalanobis": "uqrun.scores.relative_mahalanobis.RelativeMahalanobis",
    },
    "loss": {
        "uqrun/cross_entropy": "uqrun.losses.logits.CrossEntropy",
        "uqrun/dice": "uqrun.losses.logits.Dice",
        "uqrun/evidential": "uqrun.losses.evidential.Evidential",
        "uqrun/focal": "uqrun.losses.logits.Focal",
    },
    "optimizer": {
        "uqrun/adam": "uqrun.training.optimizers.Adam",
        "uqrun/adamw": "uqrun.training.optimizers.AdamW",
        "uqrun/sgd": "uqrun.training.optimizers.Sgd",
    },
    "trainer": {
        "uqrun/trainer": "uqrun.training.settings.TrainerSettings",
    },
    "calibration": {
        "uqrun/structured": "uqrun.calibration.scaling.Structured",
        "uqrun/temperature": "uqrun.calibration.scaling.Temperature",
        "uqrun/vector": "uqrun.calibration.scaling.Vector",
    },
    "conformal": {
        "uqrun/aps": "uqrun.calibration.conformal.Aps",
        "uqrun/threshold": "uqrun.calibration.conformal.Threshold",
    },
}
PATHS = {stable_id: path for parts in PARTS.values() for stable_id, path in parts.items()}
IDS = {path: stable_id for stable_id, path in PATHS.items()}


def path_of(target: str) -> str:
    return PATHS.get(target, target)


def with_stable_ids(config: dict[str, Any]) -> dict[str, Any]:
    """The config with an id in place of each built-in `_target_`. Users' own stay as they are."""
    converted = dict(config)
    for group, node in config.items():
        if isinstance(node, dict) and str(node.get("_target_")) in IDS:
            converted[group] = node | {"_target_": IDS[node["_target_"]]}
    return converted
