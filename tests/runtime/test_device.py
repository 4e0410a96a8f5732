"""Which device a run takes, and what it says when it cannot have the one that it was given."""

from pathlib import Path

import pytest
import torch
from commands import DIGITS, call, read, refused, run
from parts import CNN, UNet, composed, make_task
from pretend_gpu import card
from safetensors.torch import load_file

from uqrun.models.batch_size import evaluation_batch_size
from uqrun.models.from_timm import timm_classifier
from uqrun.models.pretrained import normalised
from uqrun.runtime import cuda
from uqrun.runtime.device import Runtime, start
from uqrun.runtime.ranks import Place
from uqrun.training.acceleration import CompiledStep, SpeedUps, choose

UNTRAINED = [*DIGITS, "trainer.epochs=0", "method=baseline"]

CUDA = torch.device("cuda")


@pytest.fixture
def machine(monkeypatch):
    """One on which torch finds no GPU, with the given variables and device files."""

    def arrange(signs):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(cuda, "DEVICE_FILES", Path())
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        for sign in signs.split():
            if "=" in sign:
                monkeypatch.setenv(*sign.split("="))
            else:
                Path(sign).touch()

    return arrange


@pytest.mark.parametrize(
    "signs",
    [
        "",
        "nvidiactl",
        "nvidia0 CUDA_VISIBLE_DEVICES=",
        "CUDA_VISIBLE_DEVICES=-1",
        "nvidia0 SLURM_JOB_ID=7",
    ],
)
def test_a_job_without_a_gpu_takes_the_cpu_and_says_so(machine, signs):
    machine(signs)
    assert run("run", *UNTRAINED)["environment"]["device"] == "cpu"
    first_line = Path("run/run.log").read_text().splitlines()[0]
    assert "Running on the CPU" in first_line
    assert "in fp32, with images of 28x28" in first_line


@pytest.mark.parametrize(
    "signs", ["nvidia0", "CUDA_VISIBLE_DEVICES=1", "SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=2"]
)
def test_a_gpu_that_torch_cannot_use_stops_the_job_at_once(machine, signs):
    machine(signs)
    said = refused(*UNTRAINED, "cache_dir=cache")
    assert f"was given a GPU ({signs.split()[-1]})" in said
    assert "trainer=cpu" in said
    assert not Path("cache").exists()
    run("run", *UNTRAINED, "trainer=cpu")
    assert "was given a GPU" in refused(
        "run", "run/status.json", "--out", "out", command="uqrun-predict"
    )


@pytest.mark.parametrize(
    ("built", "error", "cure"),
    [
        (False, "", "install a CUDA build"),
        (
            True,
            "The NVIDIA driver on your system is too old (found version 12040). Please",
            "cu126",
        ),
        (True, "Found no NVIDIA driver on your system. Please check", "--nv in Apptainer"),
    ],
)
def test_the_likely_cause_comes_with_its_cure(machine, monkeypatch, built, error, cure):
    def init():
        raise RuntimeError(error)

    machine("nvidia0")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "init", init)
    assert cure in refused(*UNTRAINED)
    assert cure in refused(*UNTRAINED, "trainer=gpu")


@pytest.mark.pretend_gpu
def test_a_card_without_kernels_is_named():
    card.has_kernels = False
    said = refused(*UNTRAINED)
    assert "no kernels for the Pretend GPU (compute capability 7.0)" in said
    assert "cu126" in said


def test_data_is_prepared_without_the_gpu(machine):
    machine("nvidia0")
    call("uqrun", *DIGITS, "trainer=gpu", "prepare=true", "hydra.run.dir=run")
    assert read("run/status.json")["state"] == "finished"


@pytest.mark.parametrize(
    ("overrides", "gpus"),
    [
        ("", 1),
        ("trainer=ddp hydra.launcher.tasks_per_node=4", 4),
        ("trainer=cpu", None),
        ("hydra.launcher.gres=gpu:a100:1", None),
        ("hydra.launcher.gpus_per_task=1", None),
    ],
)
def test_the_slurm_launcher_asks_for_a_gpu_for_each_task(overrides, gpus):
    config = composed("hydra/launcher=slurm", *overrides.split(), return_hydra_config=True)
    assert config.hydra.launcher.gpus_per_node == gpus


@pytest.mark.gpu
def test_evaluation_batches_suit_a_network_that_enlarges_its_input():
    def batch_size(network, task):
        return evaluation_batch_size(network.to(CUDA).eval(), task, CUDA)

    assert batch_size(CNN(3, 3), make_task(classes=3, size=(32, 32))) == 2048
    assert (
        batch_size(UNet(3, 3, width=64), make_task(segmentation=True, classes=3, size=(32, 64)))
        == 1024
    )
    thumbnails = make_task(classes=3, size=(32, 32))
    settings = {"pretrained": False, "dropout": 0.1, "normalise": False, "min_size": 0}
    vit = timm_classifier(thumbnails, "vit_small_patch16_224", native_size=True, **settings)
    widest_layer = 197 * 1536  # tokens, and the units of its MLP
    assert batch_size(vit, thumbnails) == 2**27 // widest_layer


@pytest.mark.parametrize(
    ("has_bf16", "scored_in", "expected"),
    [(True, None, "bf16"), (False, None, "fp32"), (True, "fp32", "fp32"), (False, "bf16", "fp32")],
)
def test_auto_takes_bf16_on_a_cpu_that_has_it(monkeypatch, has_bf16, scored_in, expected):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    assert start("cpu", "auto", Place(), scored_in).precision == expected


def test_auto_compiles_only_large_jobs_of_built_in_networks_on_one_gpu():
    gpu = Runtime(CUDA, "bf16")
    muad = 400 * 50 * 256 * 512
    muad_full = 3420 * 50 * 512 * 1024
    neither = SpeedUps(compile=False, graph=False)
    assert choose("auto", gpu, capturable=True, pixels=muad) == SpeedUps(compile=False, graph=True)
    assert choose("auto", gpu, capturable=True, pixels=muad_full) == SpeedUps(
        compile=True, graph=True
    )
    assert choose("off", gpu, capturable=True, pixels=muad_full) == neither
    assert choose("auto", gpu, capturable=False, pixels=muad_full) == neither
    assert (
        choose("auto", Runtime(torch.device("cpu")), capturable=True, pixels=muad_full) == neither
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Dynamo detected")
def test_a_compiled_step_trains_as_the_plain_one_does():
    command = [*DIGITS, "method=baseline", "model.dropout=0", "optimizer=sgd", "trainer.epochs=1"]
    counters = torch._dynamo.utils.counters
    counters.clear()
    for setting in ("on", "off"):
        run(setting, *command, "trainer.batch_size=40", f"trainer.compile={setting}")
    assert counters["stats"]["unique_graphs"] > 0
    assert "goes on without" not in Path("on/run.log").read_text()
    weights = [load_file(f"{setting}/weights.safetensors") for setting in ("on", "off")]
    torch.testing.assert_close(*weights, atol=2e-3, rtol=0)


@pytest.mark.slow
def test_a_pretrained_networks_normalisation_compiles_without_a_warning(recwarn):
    def forward(images, labels):
        return normalised(images, (0.5,), (0.25,)), labels

    def step(compiled, images, labels):
        assert compiled is not forward
        assert compiled(images, labels)[0].item() == 2

    CompiledStep(step, forward, torch.nn.Identity(), None)(torch.ones(1, 1, 1, 1), torch.ones(1))
    assert not [one for one in recwarn if "lru_cache" in str(one.message)]
