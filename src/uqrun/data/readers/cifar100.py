"""CIFAR-100 (Krizhevsky, 2009), which is packed as CIFAR-10 is."""

from dataclasses import dataclass

from uqrun.data.readers.base import Description
from uqrun.data.readers.cifar10 import Cifar10

CLASSES = """
apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly
camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup
dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower
leopard lion lizard lobster man maple_tree motorcycle mountain mouse mushroom oak_tree orange
orchid otter palm_tree pear pickup_truck pine_tree plain plate poppy porcupine possum rabbit
raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail snake spider squirrel
streetcar sunflower sweet_pepper table tank telephone television tiger tractor train trout tulip
turtle wardrobe whale willow_tree wolf woman worm
"""
MD5 = "eb9058c3a382ffc7106e4002c42a8d85"


@dataclass(kw_only=True)
class Cifar100(Cifar10):
    name = "CIFAR100"
    archive = "cifar-100-python.tar.gz"
    folder = "cifar-100-python"

    @property
    def checksum(self) -> str:
        return MD5

    def describe(self) -> Description:
        return Description(classes=CLASSES.split(), segmentation=False)
