"""Things that training scripts do. Each is a `forward` for `Net`, with what the script does around it."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import math
import os
import random
import sys
import types
from collections.abc import Callable

import numpy as np
import scipy.special
from live_paddle import paddle
from paddle.distributed.fleet.utils import recompute

nn = paddle.nn
F = nn.functional
STEPS = 5
TEMPERATURE = 1.0
STORED = None


def total(result):
    tensors = [each for each in paddle.utils.flatten(result) if isinstance(each, paddle.Tensor)]
    return sum((y * y + y).astype("float32").mean() for y in tensors if y.is_floating_point())


def plain_step(net, x, step):
    result = net(x)
    total(result).backward()
    return result


@dataclasses.dataclass
class Habit:
    forward: Callable
    setup: Callable = lambda net: None
    before: Callable = lambda net, step: None  # each step
    step: Callable = plain_step  # what it returns is compared
    after: Callable = lambda net: None  # likewise
    python: str = ""  # part of the reason why not all is compiled
    compilations: int = 1  # at most, although the batch size changes


HABITS = {}


def habit(**options):
    def register(forward):
        HABITS[forward.__name__] = Habit(forward, **options)
        return forward

    return register


def habits(**rows):
    HABITS.update({name: row if isinstance(row, Habit) else Habit(row) for name, row in rows.items()})


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 1.0


@dataclasses.dataclass
class Output:
    hidden: object
    extra: list = dataclasses.field(default_factory=list)


class Schedule:
    def __init__(self):
        self.__step = 1.0

    def advance(self):
        self.__step += 1

    @property
    def weight(self):
        return 1 / self.__step


class Config(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Mode(enum.Enum):
    SUM = 1
    MEAN = 2


class Reverses(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, g):
        return -g


def new_net(forward):
    class Net(nn.Layer):
        gain = 1.0

        def __init__(self):
            super().__init__()
            self.a = nn.Linear(4, 4)
            self.b = nn.Linear(4, 4)
            self.register_buffer("average", paddle.zeros([4]))
            self.count = 0
            self.log = []
            self.table = {"scale": 1.0}

    Net.forward = forward
    return Net()


def having(**makers):
    def setup(net):
        for name, make in makers.items():
            setattr(net, name, make())

    return setup


def changing(owner, name):
    return lambda net, step: setattr(owner(net), name, 1 + step / 4)


def this_module(_):
    return sys.modules[__name__]


def usual(self, x):
    return self.b(self.a(x).tanh())


def cooled(x):
    return x / TEMPERATURE


def setting(forward, before, **options):
    """A number that changes is compiled twice: as a constant, and then as an input."""
    return Habit(forward, before=before, compilations=2, **options)


# What is read

habits(
    a_global=setting(lambda self, x: self.a(x) / TEMPERATURE, changing(this_module, "TEMPERATURE")),
    a_helpers_global=setting(lambda self, x: cooled(self.a(x)), changing(this_module, "TEMPERATURE")),
    a_class_attribute=setting(lambda self, x: self.a(x) * self.gain, changing(type, "gain")),
    an_attribute_that_hides_the_class=setting(lambda self, x: self.a(x) * self.gain, changing(lambda net: net, "gain")),
    a_slot=setting(
        lambda self, x: self.a(x) * self.s.scale, changing(lambda net: net.s, "scale"), setup=having(s=Slotted)
    ),
    a_property=setting(
        lambda self, x: self.a(x) * self.s.weight, lambda net, _: net.s.advance(), setup=having(s=Schedule)
    ),
    a_module_attribute=setting(
        lambda self, x: self.a(x) * self.m.k,
        changing(lambda net: net.m, "k"),
        setup=having(m=lambda: types.ModuleType("m")),
    ),
    getattr_with_a_default=Habit(
        lambda self, x: self.a(x) * getattr(self, "late", 3),
        before=lambda net, step: step == 2 and setattr(net, "late", 5),
        compilations=2,
    ),
    a_dict_entry=setting(
        lambda self, x: self.a(x) * self.table["scale"], lambda net, i: net.table.update(scale=i + 0.5)
    ),
    a_dict_as_attributes=setting(
        lambda self, x: self.a(x) * self.c.k, lambda net, i: net.c.update(k=i + 0.5), setup=having(c=Config)
    ),
    a_list_that_grows=Habit(
        lambda self, x: self.a(x) * sum(self.log, 1), before=lambda net, i: net.log.append(i % 2), compilations=3
    ),
    a_scheduler=setting(
        lambda self, x: self.a(x) * self.s(),
        lambda net, _: net.s.step(),
        setup=having(s=lambda: paddle.optimizer.lr.ExponentialDecay(1.0, 0.5)),
    ),
    math_on_a_setting=setting(lambda self, x: self.a(x) * math.exp(-self.gain), changing(type, "gain")),
    an_enumeration=Habit(
        lambda self, x: self.a(x).sum(0) if self.mode is Mode.SUM else self.a(x).mean(0),
        before=lambda net, i: setattr(net, "mode", Mode(1 + i % 2)),
        compilations=2,
    ),
    a_numpy_table=Habit(
        lambda self, x: self.a(x) * paddle.to_tensor(self.t),
        setup=having(t=lambda: np.ones(4, "float32")),
        before=lambda net, i: net.t.fill(1 + i // 3),
        compilations=2,
    ),
    an_environment_variable=Habit(
        lambda self, x: self.a(x) * float(os.environ.get("HABIT_GAIN", "1")),
        before=lambda _, i: os.environ.update(HABIT_GAIN=str(1 + i // 3)),
        after=lambda _: os.environ.pop("HABIT_GAIN"),
        compilations=2,
    ),
    another_activation=Habit(
        lambda self, x: self.f(self.a(x)),
        before=lambda net, i: setattr(net, "f", [paddle.tanh, F.sigmoid][i // 3]),
        compilations=2,
    ),
    a_new_closure_each_step=Habit(
        lambda self, x: self.f(self.a(x)), before=lambda net, i: setattr(net, "f", lambda y: y * i), compilations=2
    ),
    a_partial=Habit(lambda self, x: self.f(self.a(x)), having(f=lambda: functools.partial(F.softmax, axis=0))),
    a_new_head=Habit(usual, before=lambda net, i: i == 2 and setattr(net, "b", nn.Linear(4, 2)), compilations=2),
    freezing=Habit(usual, before=lambda net, i: setattr(net.a.weight, "stop_gradient", i > 2), compilations=2),
    a_new_buffer=Habit(
        lambda self, x: self.a(x) + self.average, before=lambda net, i: setattr(net, "average", paddle.randn([4]))
    ),
    loading_weights=Habit(usual, before=lambda net, i: net.a.set_state_dict(nn.Linear(4, 4).state_dict())),
    what_is_never_read=Habit(usual, before=lambda net, i: (net.log.append(i), setattr(net, "count", i))),
    train_and_eval=Habit(
        lambda self, x: self.n(self.a(x)) * x,
        having(n=lambda: nn.BatchNorm1D(4)),
        before=lambda net, i: net.eval() if i % 2 else net.train(),
        compilations=2,
    ),
    a_batch_with_a_file_name=Habit(
        lambda self, batch: self.a(batch["image"]),
        step=lambda net, x, i: plain_step(net, {"image": x, "path": f"{i}.jpg"}, i),
    ),
    a_number_as_an_argument=Habit(
        lambda self, pair: self.a(pair[0]) * pair[1],
        step=lambda net, x, i: plain_step(net, (x, i / 2), i),
        compilations=2,
    ),
    an_object_as_an_argument=Habit(
        lambda self, batch: self.a(batch.x), step=lambda net, x, i: plain_step(net, types.SimpleNamespace(x=x), i)
    ),
    a_hook_that_comes_later=Habit(
        usual,
        before=lambda net, i: i == 2 and net.a.register_forward_post_hook(lambda layer, args, y: y * 2),
        compilations=2,
    ),
    a_hook_before=Habit(usual, lambda net: net.b.register_forward_pre_hook(lambda layer, args: args[0] + 1)),
    weight_norm=Habit(usual, lambda net: nn.utils.weight_norm(net.a)),
    spectral_norm=Habit(usual, lambda net: nn.utils.spectral_norm(net.a)),
)

# What is written


@habit(after=lambda net: net.count, compilations=3)
def a_counter(self, x):
    self.count += 1
    return self.a(x) * (2 if self.count % 2 else 3)


@habit(after=lambda net: net.log)
def a_history(self, x):
    self.log.append(y := self.a(x).detach().mean())
    return self.b(x) + y


@habit(step=lambda net, x, i: (net(x).sum() + net.table["aux"]).backward())
def an_auxiliary_loss(self, x):
    self.table["aux"] = self.a(x).square().mean()
    return self.b(x)


@habit(step=lambda net, x, i: (net(x).sum() + STORED.sum()).backward())
def a_global_that_is_assigned(self, x):
    global STORED
    STORED = self.a(x)
    return self.b(STORED)


def with_a_list(net, x, step):
    (net(x, losses := []).sum() + sum(losses)).backward()
    return losses


@habit(step=with_a_list)
def an_argument_that_is_appended_to(self, x, losses):
    losses += [self.a(x).mean()]
    return self.b(x)


@habit(step=lambda net, x, i: plain_step(net, {"image": x}, i), after=lambda net: net.inputs)
def the_batch_on_self(self, batch):
    self.inputs = batch
    self.inputs["seen"] = True
    return self.a(self.inputs["image"])


@habit(after=lambda net: net.size)
def a_size_on_self(self, x):
    self.size = x.shape[0]
    return self.a(x) / self.size


@habit()
def a_buffer_that_is_bound_anew(self, x):
    self.average = 0.9 * self.average + 0.1 * x.mean(0)
    return self.a(x - self.average)


@habit()
def a_buffer_that_is_set(self, x):
    self.average.set_value(self.average + x.mean(0))
    return self.a(x) + self.average


@habit()
def a_buffer_that_is_changed_in_place(self, x):
    with paddle.no_grad():
        self.average.scale_(0.5).add_(x.sum(0))
        self.average[0] = 1
    return self.a(x) + self.average


@habit(step=lambda net, x, i: [plain_step(net, x, i), x])
def an_argument_that_is_changed_in_place(self, x):
    x[:, 0] = 3.0
    return self.a(x)


@habit(compilations=2)
def a_cache_that_is_filled_once(self, x):
    if "mask" not in self.table:
        self.table["mask"] = paddle.arange(4.0)
    return self.a(x) * self.table["mask"]


def store_features(net):
    net.a.register_forward_post_hook(lambda layer, args, y: net.table.update(hidden=y))


@habit(python="through a view", compilations=2)
def a_write_through_a_view(self, x):
    h = self.a(x) * 2
    h[0][1] = 9.0
    return self.b(h)


@habit(python="NumPy array", setup=having(t=lambda: np.zeros(1)), after=lambda net: net.t)
def a_numpy_counter(self, x):
    self.t[0] += 1
    return self.a(x)


@habit(python="has a gradient")
def a_weight_that_is_clamped(self, x):
    with paddle.no_grad():
        self.a.weight.clip_(-0.3, 0.3)
    return self.a(x)


def writing_to_the_result(net, x, step):
    plain_step(net, x, step)[1][0] = 7.0
    return x


habits(
    a_returned_view=Habit(lambda self, x: (self.a(x), x.reshape([-1])), step=writing_to_the_result),
    features_from_a_hook=Habit(
        usual, store_features, step=lambda net, x, i: (net(x).mean() + net.table["hidden"].square().sum()).backward()
    ),
    a_batch_norm_with_an_activation=Habit(
        lambda self, x: self.n(self.a(x)) * x, having(n=lambda: nn.BatchNorm(4, act="relu"))
    ),
    a_shared_batch_norm=Habit(lambda self, x: self.n(self.a(self.n(x))) * x, having(n=lambda: nn.BatchNorm1D(4))),
)

# What only Python can do

habits(
    item=Habit(lambda self, x: self.a(x / x.abs().max().item()), python="item"),
    numpy=Habit(lambda self, x: self.a(paddle.to_tensor(np.sin(x.numpy()))), python="numpy"),
    scipy=Habit(lambda self, x: self.a(x) * float(scipy.special.logsumexp([1, 2])), python="logsumexp"),
    printing=Habit(lambda self, x: print("step") or self.a(x), python="print"),
    pythons_generator=Habit(lambda self, x: self.a(x) * random.random(), python="random"),
    numpys_generator=Habit(lambda self, x: self.a(x) * np.random.rand(), python="rand"),
    an_iterator=Habit(lambda self, x: self.a(x) * next(self.i), having(i=lambda: iter(range(9))), python="iterator"),
    a_pylayer=Habit(lambda self, x: self.b(Reverses.apply(self.a(x))), python="it", compilations=2),
    an_op_that_we_lack=Habit(
        lambda self, x: self.a(x) * paddle.nextafter(x.detach(), 2 * x.detach()), python="nextafter"
    ),
    multinomial=Habit(lambda self, x: self.a(x) * paddle.multinomial(x.abs()).astype(x.dtype), python="multinomial"),
    recomputing=Habit(lambda self, x: recompute(self.b, self.a(x)), python="it", compilations=3),
    a_size_that_depends_on_data=Habit(
        lambda self, x: self.a(x) * (2 if x[x > 0].shape[0] % 2 else 3), python="depends on data"
    ),
)


@habit(python="register_hook", compilations=2)
def a_hook_on_a_tensor(self, x):
    h = self.a(x)
    h.register_hook(lambda g: g * 3)
    return self.b(h)


@habit(python="gradients", compilations=2)
def a_gradient_within_forward(self, x):
    x = x.detach()
    x.stop_gradient = False
    return paddle.grad(self.a(x).tanh().sum(), x, create_graph=True)[0]


# Python that is followed


@contextlib.contextmanager
def doubled(net):
    net.table["scale"] = 2.0
    yield
    net.table["scale"] = 1.0


@habit(after=lambda net: net.table)
def a_context_manager(self, x):
    with doubled(self):
        return self.a(x) * self.table["scale"]


@habit()
def an_exception_that_is_caught(self, x):
    try:
        return self.a(x) * self.table["absent"]
    except KeyError:
        return self.b(x)


@habit()
def stopping_a_gradient(self, x):
    target = self.b(x)
    target.stop_gradient = True
    return self.a(x) - target


@paddle.no_grad()
def teacher(net, x):
    return net.b(x)


@functools.cache
def ramp(length):
    return paddle.arange(length, dtype="float32")


Pair = collections.namedtuple("Pair", "first second")
habits(
    a_cached_table=lambda self, x: self.a(x) * ramp(4),
    masks_that_are_combined=lambda self, x: paddle.where((x > 0) & (x < 1), self.a(x), paddle.finfo(x.dtype).eps),
    a_teacher=lambda self, x: self.a(x) - teacher(self, x),
    comprehensions=lambda self, x: {name: layer(x) for name, layer in zip("ab", (self.a, self.b), strict=True)},
    map_and_reduce=lambda self, x: functools.reduce(paddle.multiply, map(lambda f: f(x), [self.a, self.b])),  # noqa: C417
    a_penalty_on_all_weights=lambda self, x: self.a(x).sum() + sum(p.square().sum() for p in self.parameters()),
    a_layer_made_on_the_spot=lambda self, x: nn.Softmax()(self.a(x)),
    a_named_tuple=lambda self, x: Pair(self.a(x), None),
    a_dataclass=Habit(
        lambda self, x: Output(self.a(x)), step=lambda net, x, i: plain_step(lambda x: net(x).hidden, x, i)
    ),
    a_copied_setting=lambda self, x: self.a(x) * copy.deepcopy(self.table)["scale"],
    a_distribution=lambda self, x: paddle.distribution.Normal(self.a(x), 1 + self.b(x).square()).log_prob(x),
    a_branch_on_a_tensor=Habit(lambda self, x: self.a(x) if x.mean() > 0 else self.b(x), compilations=2),
    a_branch_never_taken=lambda self, x: self.a(x) if x.mean() < 100 else self.b(x),
)

# Sizes, numbers and noise

habits(
    a_branch_on_a_size=Habit(lambda self, x: self.a(x) if x.shape[0] > 4 else self.b(x), compilations=2),
    joining_shapes=lambda self, x: self.a(x).reshape(x.shape[:1] + [2, 2]).reshape([1] + x.shape),  # noqa: RUF005
    size_as_a_method=lambda self, x: self.a(x).reshape([x.size(0), -1]) / x.size,
    a_root_of_a_size=lambda self, x: self.a(x) / math.sqrt(len(x)),
    reshaping=lambda self, x: (
        self.a(x).reshape([x.shape[0] * 2, 2]) + paddle.arange(2 * len(x))[:, None].astype(x.dtype)
    ),
    a_shape_as_a_tensor=lambda self, x: self.a(x).reshape([paddle.shape(x)[0], 2, 2]),
    a_loop_over_rows=Habit(lambda self, x: paddle.stack([self.a(row) for row in x]), compilations=3),
    a_mask=lambda self, x: self.a(x)[x > 0].sum(),
    a_mean_over_the_batch=lambda self, x: F.kl_div(F.log_softmax(F.dropout(self.a(x))), x.abs(), "batchmean"),
    unstacking=Habit(lambda self, x: paddle.unstack(self.a(x)), compilations=3),
    hashing=lambda self, x: self.a(x) * ((x * 99).astype("int64") * 2654435761 % 7).astype(x.dtype),
    dropout=lambda self, x: F.dropout(self.a(x), 0.3),
    dropping_paths=lambda self, x: self.a(x) * paddle.floor(0.5 + paddle.rand([x.shape[0], 1])),
    noise=lambda self, x: self.a(x) + paddle.randn(x.shape) * self.b(x),
    shuffling=Habit(lambda self, x: self.a(x) + x[paddle.randperm(x.shape[0])], compilations=3),
)

# Autograd


def twice_backward(net, x, step):
    y = net(x)
    y.sum().backward(retain_graph=True)
    slope = paddle.grad(y.mean(), net.a.weight, retain_graph=True)
    y.square().sum().backward()
    return slope


def saliency(net, x, step):
    feature, score = net(x)
    feature.retain_grads()
    slope = paddle.grad(score, feature, retain_graph=True)
    (score + feature.mean()).backward()
    return slope, feature.grad


def overwriting(net, x, step):
    y = net(x)
    net.b.weight.set_value(net.b.weight * 0.5)
    net.a.bias.set_value(net.a.bias + 1)
    total(y).backward()


def asking_after_a_step(net, x, step):
    x.stop_gradient = False
    (loss := total(net(x))).backward(retain_graph=True)
    paddle.optimizer.SGD(0.1, net.parameters()).step()
    return paddle.grad(loss, x)


def adding_in_place(net, x, step):
    x.stop_gradient = False
    h = x * 2
    total(h.add_(net(h))).backward()
    return x.grad


def weighting(net, x, step):
    _, silenced = net(x)
    x.stop_gradient = False
    used, _ = net(x * 2)
    (total(used) + 0 * total(silenced)).backward()


def transposing(net, step):
    if step == 2:
        with paddle.no_grad():
            net.a.weight.transpose_([1, 0])


def stepping_in_between(net, x, step):
    y = net(x)
    y.sum().backward(retain_graph=True)
    paddle.optimizer.SGD(0.1, net.parameters()).step()
    total(y).backward()


def penalty(net, x, step):
    x.stop_gradient = False
    paddle.grad(net(x).sum(), x, create_graph=True)[0].square().sum().backward()


def evaluating(net, x, step):
    with paddle.no_grad():
        y = net(x)
    return y, y.stop_gradient, plain_step(net, x, step)


def scaling(net, x, step):
    scaler = paddle.amp.GradScaler(init_loss_scaling=4.0)
    with paddle.amp.auto_cast(dtype="bfloat16", custom_black_list=["tanh"]):
        loss = total(net(x))
    scaler.scale(loss).backward()
    return loss


habits(
    two_backward_passes=Habit(usual, step=twice_backward),
    a_returned_feature=Habit(lambda self, x: ((h := self.a(x).tanh()), self.b(h).sum()), step=saliency),
    an_unused_result=Habit(
        lambda self, x: (self.a(x).sum(), (self.a(x) * 0).square().sum().sqrt(), self.b(x)),
        step=lambda net, x, i: net(x)[0].backward(),
    ),
    an_unused_result_of_a_feature=Habit(
        lambda self, x: ((h := self.a(x)), self.b(h).sum(), self.b(x).exp()),
        step=lambda net, x, i: net(x)[2].backward(),
    ),
    weights_set_before_backward=Habit(usual, step=overwriting),
    a_step_between_two_passes=Habit(usual, step=stepping_in_between),
    asking_for_a_gradient_after_a_step=Habit(usual, step=asking_after_a_step),
    an_argument_that_is_changed_after_the_call=Habit(lambda self, x: self.a(F.relu(x)), step=adding_in_place),
    a_loss_of_weight_zero_beside_an_unused_result=Habit(
        lambda self, x: (self.a(x.detach()), self.b(x)), step=weighting, compilations=2
    ),
    a_weight_that_is_transposed_in_place=Habit(usual, before=transposing),
    a_gradient_penalty=Habit(usual, step=penalty),
    two_calls_before_one_backward=Habit(usual, step=lambda net, x, i: total(net(net(x))).backward(), compilations=2),
    a_hook_on_a_weight=Habit(usual, lambda net: net.a.weight.register_hook(lambda g: g.clip(-0.1, 0.1))),
    evaluating_without_gradients=Habit(usual, step=evaluating, compilations=2),
    mixed_precision=Habit(usual, step=scaling),
)
