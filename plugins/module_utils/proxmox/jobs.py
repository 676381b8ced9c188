"""Brings many VMs to what is wanted, at once. Every stage looks before it writes, and may be repeated."""

from __future__ import annotations

import io
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from ..changes import Change, raise_refusals
from ..errors import KilnError
from ..firstboot.iso import build_iso
from . import creating, files, handover, identity, moving, names, rebuilding, seeds, tasks, updating
from .api import PASSING_LOCKS, UNLOCK_ADVICE
from .clashes import find_clashes
from .compare import Files, changes_of, compare, is_rebuild
from .directory import Directory, in_parallel
from .seeds import Delivery
from .vm import Vm
from .wanted import Wanted

# Writes files on the node, given their content by path, unless in check mode. Returns the paths that differed.
SnippetWriter = Callable[[Mapping[str, str]], set[str]]


@dataclass
class Job:
    wanted: Wanted
    vm: Vm | None = None
    changes: list[Change] = field(default_factory=list)
    error: str = ""
    vmid: int = 0  # The id with which to create it.
    snippets_changed: bool = False

    @property
    def acts(self) -> bool:
        return any(change.acts for change in self.changes)


class Jobs:
    def __init__(
        self,
        directory: Directory,
        write_snippets: SnippetWriter,
        *,
        storage_concurrency: int,
        reserved_vmids: list[int],
    ) -> None:
        self._directory = directory
        self._api = directory.api
        self._write_snippets = write_snippets
        self._ids = creating.Ids(directory, reserved_vmids)
        self._storage_turns: dict[str, threading.Semaphore] = defaultdict(
            partial(threading.Semaphore, max(1, storage_concurrency))
        )
        self._templates: dict[tuple[str, str], Vm] = {}
        self._lock = threading.Lock()

    def run(self, wanted: Sequence[Wanted], check_mode: bool) -> list[Job]:
        """One VM's failure does not stop the others."""
        jobs = [Job(each) for each in wanted]
        self._each([job for job in jobs if job.wanted.state in handover.STATES], partial(self._hand_over, check_mode))
        self._run([job for job in jobs if job.wanted.state not in handover.STATES], check_mode)
        return jobs

    def _run(self, jobs: Sequence[Job], check_mode: bool) -> None:
        self._each(jobs, self._plan)
        if not check_mode:
            self._each([job for job in jobs if job.vm and job.wanted.state == "absent"], self._delete)
            new = [job for job in jobs if job.acts and not job.vm and not job.error and job.wanted.state != "absent"]
            for job in new:
                job.vmid = job.wanted.vmid or self._ids.take()
            self._each(new, self._create)
        living = [job for job in jobs if job.wanted.state != "absent"]
        self._deliver_snippets([job for job in living if not job.error])
        if not check_mode:
            self._each([job for job in living if job.acts], self._converge)

    def _hand_over(self, check_mode: bool, job: Job) -> None:
        wanted, directory = job.wanted, self._directory
        if wanted.state == "adopted":
            listed = [vm for vm in directory.vms.values() if vm.vmid == wanted.vmid]
            job.vm = next(iter(directory.read_surviving(listed)), None)
        else:
            job.vm = self._find(wanted)
        update = handover.plan(wanted, job.vm)
        raise_refusals(update.changes)
        job.changes = job.changes or update.changes  # After a lost reply there is nothing left to do.
        if job.vm and not check_mode:
            updating.apply(self._api, job.vm, update)

    def _each(self, jobs: Sequence[Job], stage: Callable[[Job], None]) -> None:
        def attempt(job: Job) -> None:
            try:
                tasks.persist(partial(stage, job), partial(self._look_again, job))
            except KilnError as error:
                job.error = str(error)

        in_parallel(attempt, [job for job in jobs if not job.error])

    def _look_again(self, job: Job) -> None:
        if job.vm:
            self._wait_while_locked(job.vm)
        self._directory.refresh()
        job.vm = self._find(job.wanted, job.vm)

    def _wait_while_locked(self, vm: Vm) -> None:
        def is_free() -> bool | None:
            locks = (each.config.get("lock") for each in self._directory.read_surviving([vm]))
            return None if any(lock in PASSING_LOCKS for lock in locks) else True

        what = f"a backup, snapshot or migration to unlock VM {vm.vmid}"
        tasks.poll(self._api, what, is_free, lambda: f"; {UNLOCK_ADVICE}")

    def _find(self, wanted: Wanted, known: Vm | None = None) -> Vm | None:
        candidates = self._directory.census.candidates(wanted.name, wanted.vmid, known.vmid if known else None)
        candidates = [vm for vm in candidates if vm.vmid not in wanted.unrelated]
        return identity.pick(wanted, self._directory.read_surviving(candidates, examine=True))

    def _plan(self, job: Job) -> None:
        wanted, directory = job.wanted, self._directory
        job.vm = self._find(wanted)
        if job.vm is None and wanted.state != "absent":
            directory.require_node(wanted.node)
            if obstacle := identity.obstacle(wanted, directory.census):
                raise KilnError(obstacle[1])
        changes = changes_of(wanted, job.vm, self._files(wanted, job.vm))
        raise_refusals(changes)
        if wanted.state != "absent" and any(change.acts for change in changes):
            template = None if job.vm else self._template(wanted, wanted.node)
            if clashes := find_clashes(wanted, job.vm, template):
                raise KilnError(". ".join(map(str, clashes)))
        if job.vm and wanted.move:
            moving.check(self._api, wanted, job.vm)
        job.changes = changes

    def _files(self, wanted: Wanted, vm: Vm | None) -> Files:
        volumes = [volume for volume in (vm.files if vm else ()) if names.is_owned(volume, wanted.owner)]
        volumes.append(wanted.iso or "")
        if vm is None or is_rebuild(wanted, vm):
            volumes.append(wanted.image or "")
        storages = {volume.partition(":")[0] for volume in volumes if volume}
        if wanted.seed or (vm and vm.managed.seeded):
            storages.add(wanted.file_storage)
        borrowed = partial(self._directory.attached_files, tag=wanted.owner_tag, except_owner=wanted.owner)
        return Files(self._directory.files(vm.node if vm else wanted.node, *storages), lambda v: v in borrowed())

    def _template(self, wanted: Wanted, node: str) -> Vm | None:
        if wanted.template is None:
            return None
        with self._lock:
            if (wanted.template, node) not in self._templates:
                found = self._directory.census.template(wanted.template, node)
                self._templates[wanted.template, node] = self._directory.examine(found)
            return self._templates[wanted.template, node]

    @contextmanager
    def _turn_on_storages(self, wanted: Wanted, template: Vm | None) -> Iterator[None]:
        """A storage's lock gives up after 10 s, so only a few VMs at a time may queue for it."""
        with self._lock:
            turns = [self._storage_turns[name] for name in sorted(creating.storages_written(wanted, template))]
        with ExitStack() as stack:
            for turn in turns:
                stack.enter_context(turn)
            yield

    def _create(self, job: Job) -> None:
        if job.vm:
            return
        wanted, template = job.wanted, self._template(job.wanted, job.wanted.node)
        if template:
            request = partial(creating.clone_request, wanted, template=template)
        else:
            request = partial(creating.create_request, wanted, files=self._files(wanted, None).created)
        with self._turn_on_storages(wanted, template):
            vmid = self._ids.claim(request, job.vmid, pinned=wanted.vmid is not None)
        job.vm = self._directory.read(Vm(vmid, wanted.node, pool=wanted.pool))

    def _deliver_snippets(self, jobs: Sequence[Job]) -> None:
        """In one call to the node, between creating the VMs, whose ids they hold, and starting them."""
        jobs = [job for job in jobs if job.vm and job.wanted.seed and job.wanted.seed.delivery == "snippets"]
        if not jobs:
            return
        try:
            folders = files.snippets_folders(self._api)
            contents = [self._snippets(job, folders) for job in jobs]
            differing = self._write_snippets({path: text for each in contents for path, text in each.items()})
        except KilnError as error:
            for job in jobs:
                job.error = str(error)
            return
        for index, job in enumerate(jobs):
            job.snippets_changed = not differing.isdisjoint(contents[index])
            if job.snippets_changed and not job.acts:
                job.changes.append(Change("snippets", "as they were", "rewritten"))

    def _snippets(self, job: Job, folders: Mapping[str, str]) -> dict[str, str]:
        wanted, storage = job.wanted, job.wanted.file_storage
        seed = seeds.delivery(wanted, job.vm) if job.vm else None
        if job.vm is None or seed is None:
            return {}
        if storage not in folders:
            raise KilnError(f"the storage {storage} takes no snippets; add them to its content with `pvesm set`")
        if job.vm.node != wanted.node and not wanted.move and not self._directory.is_shared(wanted.node, storage):
            raise KilnError(
                f"VM {job.vm.vmid} is on {job.vm.node}, whose {storage} cannot be written from {wanted.node}"
            )
        return {
            f"{folders[storage]}/{names.base_name(volume)}": seed.parts[part] for part, volume in seed.snippets.items()
        }

    def _converge(self, job: Job) -> None:
        wanted, vm = job.wanted, job.vm
        if vm is None:
            raise KilnError("it was deleted while it was being changed; run again")
        if wanted.move and wanted.state == "staged":
            self._upload(replace(vm, node=wanted.node), seeds.delivery(wanted, vm), self._files(wanted, None))
            return
        if wanted.move:
            vm = job.vm = moving.carry(self._directory, wanted, vm)
        present, seed = self._files(wanted, vm), seeds.delivery(wanted, vm)
        raise_refusals(changes_of(wanted, vm, present))  # It may have changed while a lock was waited for.
        self._upload(vm, seed, present)
        if wanted.state == "staged":
            return
        if is_rebuild(wanted, vm):
            template = self._template(wanted, vm.node)
            with self._turn_on_storages(wanted, None):
                vm = rebuilding.swap_root(self._directory, self._ids, wanted, vm, template, present.created)
        update = compare(wanted, vm, seed, present)
        if update.stop:
            vm = self._directory.read(updating.shut_down(self._api, vm))
            update = compare(wanted, vm, seed, present)
        raise_refusals(update.changes)
        updating.apply(self._api, vm, update)
        if job.snippets_changed and vm.running and not wanted.move:
            self._api.write("PUT", f"{vm.path}/cloudinit")

    def _upload(self, vm: Vm, seed: Delivery | None, present: Files) -> None:
        if seed and seed.iso and not present.hold([seed.iso]):
            files.upload(self._api, vm.node, seed.iso, io.BytesIO(build_iso(seed.iso_files)))

    def _delete(self, job: Job) -> None:
        """The VM goes last: while it exists, the next run knows what else to remove."""
        wanted, vm = job.wanted, job.vm
        if vm is None:
            return
        present = self._files(wanted, vm)
        raise_refusals(changes_of(wanted, vm, present))
        if vm.running or vm.is_kept_up:
            updating.pull_plug(self._api, vm)
        for volume in present.created.seeds(wanted.owner, vm.vmid):
            if not present.is_borrowed(volume):
                files.delete(self._api, vm.node, volume)
        if donor := rebuilding.find_donor(self._directory, wanted.owner, vm):
            creating.destroy(self._api, donor)
        creating.destroy(self._api, vm)
