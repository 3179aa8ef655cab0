"""The sync step, driven to its end against a model of a cluster, with failures, crashes and safeguards."""

from collections import Counter
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from support.manifests import application, config, job
from tiphys.engine import operation_state as states
from tiphys.engine.actions import Apply, HandOver, Prune, Release, Remove, StartHook
from tiphys.engine.comparison import Comparison, resource_states
from tiphys.engine.observe import observe
from tiphys.engine.plan import Run, make_plan
from tiphys.engine.preflight import pending_writes
from tiphys.engine.progress import APPLIED, NOT_PRUNED, PRUNED, REFUSED, Progress, Result
from tiphys.engine.step import give_way, step
from tiphys.engine.targets import Stamp, prepare
from tiphys.model.application import Application
from tiphys.model.directives import HOOK_FINALIZER, SYNC_PHASES
from tiphys.model.live import DEGRADED, HEALTHY, PROGRESSING, Health
from tiphys.model.manifest import Origin, manifests_in
from tiphys.model.operation import ERROR, FAILED, RUNNING, SUCCEEDED, Operation
from tiphys.model.settings import Settings

APP = Application(application("app", "https://example.test/a.git", "ns"))
waves = st.sampled_from(["-1", "0", "1"])
fates = st.sampled_from(["fine"] * 6 + ["refused", "degraded"])
resources = st.lists(st.tuples(waves, fates), max_size=4)
policies = st.sampled_from(["BeforeHookCreation", "HookSucceeded", "HookFailed", "BeforeHookCreation,HookSucceeded"])
hooks = st.lists(
    st.tuples(st.sampled_from(SYNC_PHASES), waves, fates, policies, st.sampled_from(["", "-"])), max_size=4
)


class World:
    def __init__(self, resources, hooks, strays):
        bodies = [config(f"r{at}", sync_wave=wave) for at, (wave, _) in enumerate(resources)]
        bodies += [
            job(f"h{at}{dash}", hook=phase, sync_wave=wave, hook_delete_policy=policy)
            for at, (phase, wave, _, policy, dash) in enumerate(hooks)
        ]
        self.fates = {f"r{at}": entry[1] for at, entry in enumerate(resources)} | {
            f"h{at}": entry[2] for at, entry in enumerate(hooks)
        }
        manifests = [manifest for body in bodies for manifest in manifests_in(body, Origin("f"))]
        self.desired = prepare(manifests, Stamp("app", "ns", Settings().tracking), Settings(), lambda _: True)
        old = (replace(observe(config(f"s{at}", sync_wave=wave), "app"), uid="old") for at, wave in enumerate(strays))
        self.live = {found.key: found for found in old}
        self.hook_runs, self.started, self.pruned = Counter(), [], []
        self.heirs, self.spared = {}, {}
        self.checks_first, self.gives_way_at, self.steps = False, None, 0

    def next_step(self, progress):
        comparison = Comparison(
            APP, ("abcdef0",), (), self.desired, self.live, resource_states("app", self.desired, self.live, {})
        )
        plan = make_plan(comparison, APP.spec, Run(Operation(prune=True), 1000))
        plan = replace(plan, heirs=self.heirs, spared=self.spared)
        self.steps += 1
        if self.gives_way_at is not None and self.steps > self.gives_way_at:
            return give_way(dict(self.live), progress, "superseded") or step(plan, dict(self.live), progress, now=1000)
        if self.checks_first:
            refused = [
                task for task in pending_writes(plan, progress) if self.fates.get(task.key.name[:2]) == "refused"
            ]
            progress = progress.with_results(Result.of(task, REFUSED, ERROR, "refused") for task in refused)
        return step(plan, dict(self.live), progress, now=1000)

    def perform(self, action):
        if isinstance(action, Release):
            self.live[action.live.key] = replace(action.live, finalizers=())
        elif isinstance(action, HandOver):
            self.live[action.live.key] = replace(action.live, app=action.heir)
            return Result.of(action.task, NOT_PRUNED, SUCCEEDED, "handed over")
        elif isinstance(action, Remove | Prune):
            assert action.live.key not in {
                *(target.key for target in self.desired.resources),
                *self.heirs,
                *self.spared,
            }
            assert action.live.health != Health(PROGRESSING), "a running hook is left to finish"
            del self.live[action.live.key]
            if isinstance(action, Prune):
                self.pruned.append(action.task)
                return Result.of(action.task, PRUNED, SUCCEEDED, "pruned")
        else:
            return self._write(action)
        return None

    def _write(self, action):
        task = action.task
        if self.fates[task.key.name[:2]] == "refused":
            return Result.of(task, REFUSED, FAILED, "refused")
        if task.key not in self.live:
            if task.phase != "SyncFail":
                earlier = [other for other in self.started if position(other) < position(task)]
                assert all(self.live[other.key].health.status == HEALTHY for other in earlier)
            self.started.append(task)
            self.hook_runs[task.id] += isinstance(action, StartHook)
            finalizers = () if isinstance(action, Apply) else (HOOK_FINALIZER,)
            self.live[task.key] = replace(
                observe(task.target.body, "app"), health=Health(PROGRESSING), finalizers=finalizers
            )
        return Result.of(task, APPLIED, RUNNING, "created")

    def let_one_settle(self):
        waiting = [key for key, found in self.live.items() if found.health == Health(PROGRESSING)]
        assert waiting, "the sync waits, and nothing is left to happen"
        status = DEGRADED if self.fates[waiting[0].name[:2]] == "degraded" else HEALTHY
        self.live[waiting[0]] = replace(self.live[waiting[0]], health=Health(status))


def position(task):
    return SYNC_PHASES.index(task.phase), task.wave


def through_status(progress):
    return states.progress_of(states.with_progress({}, progress))


def run_to_the_end(world, crashes):
    saved = progress = Progress()
    for number in range(300):
        taken = world.next_step(progress)
        if taken.must_save_first or not taken.actions:
            saved = through_status(taken.progress)
        done = taken.actions[: crashes.get(number)]
        progress = taken.progress.with_results(filter(None, [world.perform(action) for action in done]))
        if number in crashes:
            progress = saved
        elif progress.phase != RUNNING:
            return progress
        elif not taken.actions:
            world.let_one_settle()
    raise AssertionError("the sync does not end")


@settings(max_examples=400)
@given(
    resources, hooks, st.lists(waves, max_size=3), st.dictionaries(st.integers(0, 20), st.integers(0, 3), max_size=6)
)
def test_any_sync_ends_in_order_runs_no_hook_twice_and_prunes_only_after_its_applies(resources, hooks, strays, crashes):
    world = World(resources, hooks, strays)
    progress = run_to_the_end(world, crashes)
    assert all(runs <= 1 for runs in world.hook_runs.values())
    assert not any(found.finalizers for found in world.live.values())
    assert [task.wave for task in world.pruned] == sorted((task.wave for task in world.pruned), reverse=True)
    stops_early = any(fate == "refused" for _, fate in resources) or any(
        fate != "fine" and phase in ("PreSync", "Sync") for phase, _, fate, _, _ in hooks
    )
    if stops_early:
        assert progress.phase == FAILED and not world.pruned
    if set(world.fates.values()) <= {"fine"}:
        assert progress.phase == SUCCEEDED and len(world.pruned) == len(strays)
    if progress.phase == SUCCEEDED:
        assert not any(task.phase == "SyncFail" for task in world.started)
        assert len(world.started) == len(resources) + sum(phase != "SyncFail" for phase, *_ in hooks)


@settings(max_examples=400)
@given(
    resources,
    hooks,
    st.lists(st.tuples(waves, st.sampled_from(["pruned", "held", "wanted"])), max_size=4),
    st.dictionaries(st.integers(0, 20), st.integers(0, 3), max_size=6),
    st.none() | st.integers(0, 12),
)
def test_with_the_safeguards_nothing_that_is_declared_or_held_is_deleted_and_no_hook_runs_twice(
    resources, hooks, strays, crashes, superseded_at
):
    world = World(resources, hooks, [wave for wave, _ in strays])
    futures = dict(zip(world.live, (future for _, future in strays), strict=True))
    world.heirs = {key: "other" for key, future in futures.items() if future == "wanted"}
    world.spared = {key: "held" for key, future in futures.items() if future == "held"}
    world.checks_first, world.gives_way_at = True, superseded_at
    progress = run_to_the_end(world, crashes)
    assert all(runs <= 1 for runs in world.hook_runs.values())
    assert world.live.keys() >= {*world.heirs, *world.spared}
    refused = [fate for _, fate in resources] + [fate for phase, _, fate, _, _ in hooks if phase != "SyncFail"]
    if "refused" in refused and superseded_at is None:
        assert progress.phase == FAILED and not world.pruned
        assert all(task.phase == "SyncFail" for task in world.started)
    if progress.phase == SUCCEEDED:
        assert all(world.live[key].app == "other" for key in world.heirs)
