"""TorchUncertainty's side of benchmark.py: one job, whose steady seconds it prints as JSON."""

import argparse
import json
import multiprocessing
import os
import time
from pathlib import Path

import torch
from lightning import Callback
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torch_uncertainty import TUTrainer
from torchvision import tv_tensors
from torchvision.transforms import v2

GPU = torch.cuda.is_available()
HAS_BF16 = GPU or torch.cpu.get_capabilities().get("avx512_bf16")


class Scenes(Dataset):
    """Decodes and transforms each image as it is asked for, like the library's own MUAD class."""

    def __init__(self, folder: Path, size: list[int], *, flip: bool) -> None:
        self.images = sorted((folder / "leftImg8bit").iterdir())
        self.masks = sorted((folder / "leftLabel").iterdir())
        self.transform = v2.Compose(
            [
                v2.Resize(size, antialias=True),
                v2.RandomHorizontalFlip(0.5 if flip else 0),
                v2.ToDtype(
                    {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}, scale=True
                ),
                v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        image = tv_tensors.Image(Image.open(self.images[index]).convert("RGB"))
        return self.transform(image, tv_tensors.Mask(Image.open(self.masks[index])))


def now() -> float:
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


class Clock(Callback):
    def __init__(self) -> None:
        self.epoch_ends: list[float] = []

    def on_train_epoch_end(self, *_: object) -> None:  # comes after the epoch's validation
        self.epoch_ends.append(now())

    def on_test_start(self, *_: object) -> None:
        self.test_start = now()

    def on_test_end(self, *_: object) -> None:
        self.test_seconds = now() - self.test_start


def worker_count(args: argparse.Namespace) -> int:
    return min(14 if args.setup == "tuned" else 4, os.process_cpu_count())


def prepare(model: torch.nn.Module, args: argparse.Namespace) -> torch.optim.Optimizer:
    tuned = args.setup == "tuned"
    if tuned and (HAS_BF16 or args.job != "train"):  # it slows a U-Net's training in float32
        model.to(memory_format=torch.channels_last)
    model.to("cuda" if GPU else "cpu")
    return torch.optim.Adam(model.parameters(), 1e-3, fused=tuned or None)


def run_dec(trainer: TUTrainer, args: argparse.Namespace) -> None:
    from torch_uncertainty.datamodules import MNISTDataModule
    from torch_uncertainty.losses import DECLoss
    from torch_uncertainty.models.classification import lenet
    from torch_uncertainty.routines import ClassificationRoutine

    data = MNISTDataModule(
        args.data, args.batch, val_split=0.1, num_workers=worker_count(args), pin_memory=GPU
    )
    model = lenet(in_channels=1, num_classes=10)
    loss = DECLoss(reg_weight=0.01)
    routine = ClassificationRoutine(model, 10, loss, optim_recipe=prepare(model, args))
    trainer.fit(routine, datamodule=data)
    trainer.test(routine, datamodule=data)


def run_segmentation(trainer: TUTrainer, args: argparse.Namespace) -> None:
    from torch_uncertainty.methods import mc_dropout
    from torch_uncertainty.models.segmentation import small_unet
    from torch_uncertainty.routines import SegmentationRoutine

    def loader(split: str) -> DataLoader:
        tuned = args.setup == "tuned"
        return DataLoader(
            Scenes(args.data / "MUAD_small" / split, args.size, flip=split == "train"),
            args.batch,
            shuffle=split == "train",
            num_workers=worker_count(args),
            persistent_workers=tuned,
            pin_memory=tuned and GPU,
        )

    model = small_unet(in_channels=3, num_classes=15, bilinear=True, dropout_rate=0.1)
    optimizer = prepare(model, args)
    if args.job == "sample":
        model = mc_dropout(model, num_estimators=10, on_batch=False, task="segmentation")
    routine = SegmentationRoutine(model, 15, torch.nn.CrossEntropyLoss(), optim_recipe=optimizer)
    if args.job == "train":
        trainer.fit(routine, loader("train"), loader("val"))
    elif GPU:  # warms the card up, as uqrun's pass over val does
        trainer.validate(routine, loader("val"))
    trainer.test(routine, loader("test"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["dec", "train", "sample"])
    parser.add_argument("setup", choices=["plain", "tuned"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", type=int, nargs=2)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    args = parser.parse_args()

    multiprocessing.set_start_method("fork")  # its workers start fastest so
    tuned = args.setup == "tuned"
    torch.backends.cudnn.benchmark = tuned
    clock = Clock()
    trainer = TUTrainer(
        devices=1,
        max_epochs=args.epochs,
        precision="bf16-mixed" if tuned and HAS_BF16 else "32-true",
        callbacks=[clock],
        logger=False,
        enable_progress_bar=False,
        enable_checkpointing=False,
        num_sanity_val_steps=0,
    )
    if args.job == "dec":
        run_dec(trainer, args)
    else:
        run_segmentation(trainer, args)

    ends = clock.epoch_ends
    measures = {"steady": (ends[-1] - ends[0]) / (len(ends) - 1) if ends else clock.test_seconds}
    if GPU:
        measures["memory"] = torch.cuda.max_memory_allocated() / 1e9
    print(json.dumps(measures))


if __name__ == "__main__":
    main()
