"""Every setting of a run, with its type, its limits and its default. The defaults are the paper's."""

import json
import math
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any

from flax.traverse_util import flatten_dict

from kbof_jax.core.crop import Size
from kbof_jax.core.errors import UserError
from kbof_jax.core.typed import Within
from kbof_jax.models.arithmetic import Precision
from kbof_jax.models.specs import (
    HRNETS,
    TRANSFORMERS,
    BackboneName,
    Depth,
    DiscriminatorSpec,
    FieldKind,
    GeneratorSpec,
    HeadSpec,
    HRNetName,
    HRNetSpec,
    NeckScale,
    Rank,
    Stages,
    TransformerSpec,
    Upsampling,
    Width,
)
from kbof_jax.pipeline.batches import Engine
from kbof_jax.pipeline.plan import Augmentation
from kbof_jax.training.method import LossWeights
from kbof_jax.training.optimizers import OptimizerSettings
from kbof_jax.weights.model_info import Mode, Side, Sigma

PLACES = ("data", "images", "skeleton")  # the same files may lie elsewhere on another host, or on another day

Count = Annotated[int, Within(1, 10**9)]
Positive = Annotated[float, Within(0.001, 10**7)]


@dataclass(frozen=True)
class TransformerSettings:
    """How a DINOv2 backbone is tuned, and its neck."""

    adapter_rank: Rank = TransformerSpec.adapter_rank
    frozen_blocks: Depth = TransformerSpec.frozen_blocks
    neck_scale: NeckScale = TransformerSpec.neck_scale
    neck_width: Width = TransformerSpec.neck_width


@dataclass(frozen=True)
class ModelSettings:
    mode: Mode = "top_down"
    backbone: BackboneName = "w32"
    input_size: tuple[Side, Side] | None = (256, 192)  # height, width; None shapes it like the data's boxes
    sigma: Sigma = 2.0  # of the heatmaps, and the half-width of the fields, in map cells
    upsampling: Upsampling = GeneratorSpec.upsampling
    head: HeadSpec = GeneratorSpec.head
    fields: FieldKind = GeneratorSpec.fields
    field_stages: Stages = GeneratorSpec.field_stages
    heatmap_stages: Stages = GeneratorSpec.heatmap_stages
    heatmaps_first: bool = GeneratorSpec.heatmaps_first
    transformer: TransformerSettings = TransformerSettings()
    follow_init: bool = False  # a model with another backbone, given as `init`, takes the place of these settings

    def spec(self) -> GeneratorSpec:
        switches = (
            self.upsampling,
            self.head,
            self.fields,
            self.field_stages,
            self.heatmap_stages,
            self.heatmaps_first,
        )
        backbone = HRNETS.get(self.backbone) or replace(TRANSFORMERS[self.backbone], **asdict(self.transformer))
        return GeneratorSpec(backbone, *switches)


@dataclass(frozen=True)
class DiscriminatorSettings:
    backbone: HRNetName | None = None  # None takes the generator's, or "tiny" beside a transformer
    shallow: bool = True  # that backbone's widths, with one module a stage and no bottlenecks
    upsampling: Upsampling = DiscriminatorSpec.upsampling
    head: HeadSpec = DiscriminatorSpec.head

    def spec(self, generator_backbone: BackboneName) -> DiscriminatorSpec:
        backbone = HRNETS.get(self.backbone or generator_backbone, HRNETS["tiny"])
        if self.shallow:
            backbone = replace(backbone, modules=(1,) * len(backbone.modules), bottlenecks=0)
        return DiscriminatorSpec(backbone, self.upsampling, self.head)


@dataclass(frozen=True)
class InputSettings:
    engine: Engine = "tfdata"
    patches: bool = False  # keep shrunk copies of the subjects of large pictures in memory


@dataclass(frozen=True)
class FigureSettings:
    """How many figures to generate where `data` is not given. With none, the recipe needs `data`."""

    training: Annotated[int, Within(0, 10**6)] = 0
    validation: Annotated[int, Within(1, 10**6)] = 300


@dataclass(frozen=True)
class Settings:
    data: str | None = None  # a data set's folder, or one annotation file
    images: str | None = None  # where the pictures lie, if not beside the labels
    skeleton: str | None = None  # a file that overrides the labels' skeleton
    category: str | None = None  # which of several keypoint categories to use
    init: str = "none"  # "none" for random weights, or a model to start from
    seed: Annotated[int, Within(0, 2**32 - 1)] = 0
    batch_size: Annotated[int, Within(1, 2**16)] | None = None  # over all devices; None gives each 32, or 8 on a CPU
    accumulation: Annotated[int, Within(1, 2**16)] = 1  # the parts that a batch is taken in, one after another
    remat: bool = False  # compute activations again in the backward pass, instead of keeping them
    fixed_batch_stats: bool = False  # normalise by the statistics that the run starts with
    # The length of the run: `minutes` if set, else `steps` if set, else `epochs`.
    minutes: Positive | None = None
    steps: Count | None = None
    epochs: Positive | None = 250.0  # None fits them to the data's size
    eval_every: Count | None = None  # None validates after each fifth of the run, and at least every 10 epochs
    log_every: Count = 20
    checkpoint_seconds: Annotated[float, Within(0, 10**9)] = 300.0
    precision: Precision = "auto"
    model: ModelSettings = ModelSettings()
    discriminator: DiscriminatorSettings = DiscriminatorSettings()
    loss: LossWeights = LossWeights()
    optimizer: OptimizerSettings = OptimizerSettings()
    augment: Augmentation = Augmentation()
    input: InputSettings = InputSettings()
    figures: FigureSettings = FigureSettings()

    def flat(self) -> dict[str, Any]:
        """Each dotted key, with its value as JSON would hold it."""
        return flatten_dict(json.loads(json.dumps(asdict(self))), sep=".")

    def discriminator_spec(self) -> DiscriminatorSpec | None:
        return self.discriminator.spec(self.model.backbone) if self.loss.adversarial_weight else None

    def __post_init__(self) -> None:
        networks = {"model": self.model.spec(), "discriminator": self.discriminator_spec()}
        for name, network in networks.items():
            if network and network.head.dilations[:1] != (1,):
                raise UserError(f"config.{name}.head.dilations must start with 1, as 1,6,12,18 does.")
        backbone = self.model.spec().backbone
        if self.model.input_size:
            self.check_input_size(backbone, self.model.input_size)
        if isinstance(backbone, TransformerSpec) and backbone.frozen_blocks > backbone.depth:
            raise UserError(
                f"config.model.transformer.frozen_blocks is {backbone.frozen_blocks}, but {self.model.backbone} has "
                f"{backbone.depth} blocks. Try {backbone.depth}."
            )
        if self.model.mode == "bottom_up" and self.loss.absent_weight:
            raise UserError("Bottom-up targets are blank wherever a joint is absent. Set config.loss.absent_weight=0.")
        if self.fixed_batch_stats and self.init == "none":
            raise UserError("config.fixed_batch_stats needs statistics to keep. Give a model as --init.")
        head = self.discriminator.head
        if networks["discriminator"] and head.kind != "off" and head.width % 16:
            raise UserError(
                "config.discriminator.head.width must be a multiple of 16, for its GroupNorm. "
                f"Try {16 * max(1, round(head.width / 16))}."
            )

    def size_multiples(self, backbone: HRNetSpec | TransformerSpec) -> dict[str, int]:
        """What each network needs the crop's sides to be multiples of."""
        multiples, discriminator = {"model": backbone.size_multiple}, self.discriminator_spec()
        if discriminator:  # its maps must halve once for each coarser branch
            cells, halvings = backbone.map_size((multiples["model"],) * 2)[0], len(discriminator.backbone.widths) - 1
            multiples["discriminator"] = multiples["model"] * math.lcm(cells, 2**halvings) // cells
        return multiples

    def check_input_size(self, backbone: HRNetSpec | TransformerSpec, size: Size) -> None:
        for name, multiple in self.size_multiples(backbone).items():
            if any(side % multiple for side in size):
                nearest = ",".join(str(multiple * max(1, round(side / multiple))) for side in size)
                raise UserError(
                    f"config.model.input_size is {size}, but the {name} needs multiples of {multiple}. Try {nearest}."
                )
