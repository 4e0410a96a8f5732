"""A checkpoint's key follows what really ran, and nothing else."""

import random
import shutil
import signal
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
from commands import DIGITS, ROADS, read, run
from generated import save, scene, write_mask_folder
from processes import TRIPWIRE, Job

import uqrun

SOURCES = {
    "sizes.py": "KERNEL = 1\n__version__ = '1.0'\n",
    "blocks.py": (
        "from torch import nn\n"
        "from sizes import KERNEL\n"
        "class Net(nn.Conv2d):\n"
        "    def __init__(self, in_channels, num_classes, gain=1.0):\n"
        "        super().__init__(in_channels, num_classes, KERNEL, padding='same')\n"
        "        self.gain = gain\n"
        "    def forward(self, x):\n"
        "        return super().forward(x) * self.gain + 0.5 * x.mean()\n"
    ),
    "variants.py": (
        "from functools import partial\nfrom blocks import Net\nsmall = partial(Net, gain=2.0)\n"
    ),
    "plots.py": "COLOR = 'red'\n",
}
MINE = [
    "dataset=mask_folder",
    "dataset.root=data",
    "dataset.classes=3",
    "method=baseline",
    "model=custom",
    "model._target_=variants.small",
    "trainer.epochs=2",
    "trainer.batch_size=4",
    "figures=false",
]


@pytest.fixture
def project():
    write_mask_folder(Path("data"))
    for name, source in SOURCES.items():
        Path(name).write_text(source)


def checkpoint(*overrides, **options):
    Job(*MINE, *overrides, "hydra.run.dir=run", **options).succeed()
    return read("run/metrics.json")["checkpoints"][0]


def edit(name, old, new):
    source = Path(name).read_text()
    assert old in source
    Path(name).write_text(source.replace(old, new))


@dataclass
class Change:
    name: str
    matters: bool
    overrides: list = field(default_factory=list)
    act: object = lambda: None


def setting(override, *, matters):
    return Change(override, matters, [override])


def source(name, old, new, *, matters):
    return Change(f"{name}: {new}", matters, act=lambda: edit(name, old, new))


def image(path, pixels, *, matters):
    return Change(path, matters, act=lambda: save(Path("data", path), pixels))


def save_again():
    for number in range(12):
        save(Path(f"data/train/images/{number:02d}.png"), scene(number)[0], compress_level=1)


def copy_data():
    shutil.copytree("data", "copy")
    shutil.rmtree("data")
    Path("copy").rename("data")


CHANGES = [
    setting("seed=1", matters=True),
    setting("optimizer.lr=0.02", matters=True),
    setting("optimizer.weight_decay=0.1", matters=True),
    setting("trainer.epochs=3", matters=True),
    setting("trainer.batch_size=5", matters=True),
    setting("loss=focal", matters=True),
    setting("dataset.mean=[0.4,0.4,0.4]", matters=True),
    setting("dataset.shift=1", matters=True),
    setting("dataset.split_seed=3", matters=True),
    setting("optimizer.step_epochs=7", matters=False),
    setting("dataset.zoom=0.1", matters=True),
    setting("dataset.size=[12,16]", matters=False),
    setting("trainer.eval_batch_size=3", matters=False),
    setting("trainer.precision=fp32", matters=False),
    setting("trainer.save_minutes=1", matters=False),
    setting("calibration=temperature", matters=False),
    setting("method=tta", matters=False),
    source("sizes.py", "KERNEL = 1", "KERNEL = 3", matters=True),
    source("blocks.py", "0.5 * x.mean()", "0.5 * x", matters=True),
    source("variants.py", "gain=2.0", "gain=3.0", matters=True),
    source("sizes.py", "'1.0'", "'1.1'", matters=False),
    source("blocks.py", "from sizes", "# The layers.\n\n\nfrom   sizes", matters=False),
    source("blocks.py", "Conv2d):\n", 'Conv2d):\n    """A network."""\n', matters=False),
    source("blocks.py", "'same'", '"same",', matters=False),
    source("plots.py", "red", "blue", matters=False),
    image("train/masks/03.png", 2 - scene(3)[1], matters=True),
    image("test/images/00.png", scene(555)[0], matters=False),
    Change("the same pixels in other files", matters=False, act=save_again),
    Change("the same files with other dates", matters=False, act=copy_data),
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_key_changes_exactly_when_the_weights_could(project, seed):
    """Each run has an empty store, so that equal weights are found by training, not by reuse."""
    changes = CHANGES.copy()
    random.Random(0).shuffle(changes)
    overrides = []
    before = checkpoint()
    weights_before = Path("run/weights.safetensors").read_bytes()
    for change in changes[seed::3]:
        change.act()
        overrides += change.overrides
        shutil.rmtree("outputs")
        after = checkpoint(*overrides)
        weights_after = Path("run/weights.safetensors").read_bytes()
        assert (after["key"] != before["key"]) == change.matters, change.name
        assert change.matters or weights_after == weights_before, change.name
        before, weights_before = after, weights_after


def test_the_module_that_makes_a_partial_counts(project):
    checkpoint()
    edit("variants.py", "gain=2.0", "gain=3.0")
    assert not checkpoint()["reused"]


def test_jobs_after_an_edit_in_mid_sweep_keep_the_key_of_the_code_that_runs(project):
    editing = "import pathlib\npathlib.Path('sizes.py').write_text('KERNEL = 3')\n"
    Path("variants.py").write_text(SOURCES["variants.py"] + editing)
    Job("-m", *MINE, "seed=0,1", "hydra.sweep.dir=sweep").succeed()
    assert read("sweep/1/metrics.json")["parameters"] == 12  # still the kernel that it imported
    assert not checkpoint("seed=1")["reused"]
    assert read("run/metrics.json")["parameters"] == 84


def test_weights_that_a_constructor_reads_count(project):
    Path("pretrained.py").write_text(
        "import torch\n"
        "def net(in_channels, num_classes):\n"
        "    layer = torch.nn.Conv2d(in_channels, num_classes, 1)\n"
        "    layer.bias.data = torch.load('bias.pt')\n"
        "    return layer\n"
    )
    reused = []
    for value in 1.0, 1.0, 2.0:
        torch.save(torch.full((3,), value), "bias.pt")
        reused.append(checkpoint("model._target_=pretrained.net")["reused"])
    assert reused == [False, True, False]


def test_optimizers_with_equal_settings_have_a_key_each(store):
    equal = [*DIGITS, store, "method=baseline", "optimizer.lr=0.01", "optimizer.weight_decay=0.1"]
    adam = run("adam", *equal, "optimizer=adam")
    adamw = run("adamw", *equal, "optimizer=adamw")
    assert adam["checkpoints"][0]["key"] != adamw["checkpoints"][0]["key"]


def test_two_calls_for_snapshots_have_a_key_each(store):
    method = ["method=baseline", "method._target_=extensions.TwoKindsOfSnapshot"]
    checkpoints = run("run", *DIGITS, store, *method)["checkpoints"]
    assert len({one["key"] for one in checkpoints}) == 3


def upgrade():
    uqrun.__version__ = "99.0"
    torch.__version__ = "99.0"


@pytest.mark.parametrize("change", ["comment", "upgrade", "default"])
def test_an_interrupted_training_goes_on_after_a_change_that_shapes_nothing(change):
    source = (
        "import plugins\n"
        "def net(in_channels, num_classes, spare=1):\n"
        "    return plugins.Tripwire(in_channels, num_classes)\n"
    )
    Path("mine.py").write_text(source)
    command = [*TRIPWIRE, "model._target_=mine.net"]
    Job(*command, TRIP="SIGTERM@4").wait()
    if change == "comment":
        Path("mine.py").write_text(f"# My network\n{source}")
    if change == "default":
        command += ["+model.spare=1.0", "dataset.rotate=0.0"]
    output = Job(*command, prepare=upgrade if change == "upgrade" else None).succeed()
    assert "Resuming at step 4," in output


def test_a_change_that_matters_is_named_and_the_old_state_is_kept():
    Job(*TRIPWIRE, TRIP="SIGTERM@4").wait()
    output = Job(*TRIPWIRE, "optimizer.lr=0.25").succeed()
    assert "not resumed: it differs in optimizer.lr (0.005, now 0.25)" in output
    assert "Resuming at step 4," in Job(*TRIPWIRE).succeed()


def test_retrain_starts_afresh_but_its_own_requeue_resumes():
    Job(*TRIPWIRE, TRIP="SIGTERM@4").wait()
    in_slurm = {"SLURM_JOB_ID": 7}
    afresh = Job(*TRIPWIRE, "retrain=true", TRIP="SIGTERM@7", **in_slurm)
    assert afresh.wait() == 128 + signal.SIGTERM
    assert "Resuming" not in afresh.output
    requeued = Job(*TRIPWIRE, "retrain=true", SLURM_RESTART_COUNT=1, **in_slurm)
    assert "Resuming at step 7," in requeued.succeed()


def test_a_store_folder_serves_as_weights():
    first = run("first", *ROADS, "method=baseline")
    folder = f"outputs/checkpoints/{first['checkpoints'][0]['key']}"
    assert (
        run("again", *ROADS, "method=baseline", f"weights={folder}")["results"] == first["results"]
    )


def test_a_module_that_is_chosen_by_name_in_the_forward_pass_counts(project):
    Path("chosen.py").write_text("def act(x): return x.relu()\n")
    edit("blocks.py", "0.5 * x.mean()", "__import__('cho' + 'sen').act(x).mean()")
    checkpoint()
    edit("chosen.py", "relu", "tanh")
    assert not checkpoint()["reused"]


def test_scoring_a_run_after_an_edit_says_so(project):
    checkpoint()
    edit("blocks.py", "0.5 *", "0.7 *")
    assert "Your code has changed since run" in Job("weights=run", "trust_code=true").succeed()


def test_a_lazily_imported_module_counts(project):
    Path("late.py").write_text("def act(x): return x.relu()\n")
    edit("blocks.py", "from sizes", "lazy from late import act\nfrom sizes")
    edit("blocks.py", "0.5 * x.mean()", "(act(x) if self.training else x).mean()")
    checkpoint()
    assert checkpoint()["reused"]
    edit("late.py", "relu", "tanh")
    assert not checkpoint()["reused"]
