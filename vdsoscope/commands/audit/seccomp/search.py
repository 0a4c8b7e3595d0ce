"""Find every profile in a file's documents, however deep it lies. What may be one, but cannot be read, is a gap."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from vdsoscope.commands.audit.seccomp import bpf, documents, embedded
from vdsoscope.commands.audit.seccomp.filters import Abi
from vdsoscope.commands.audit.seccomp.formats import recognition, seccompiler
from vdsoscope.commands.audit.seccomp.profile import DOCKER, KUBERNETES, OCI, Place, Profile, read_profile
from vdsoscope.commands.audit.seccomp.subjects import Subject, title_of
from vdsoscope.errors import InputError
from vdsoscope.gates import Gap
from vdsoscope.opening import decode

MOST_PROFILES = 1000
_MOST_BYTES = 64 << 20  # that are searched, with aliases expanded and strings unpacked
_BYTES_PER_VALUE = 64
_MOST_DEPTH = 2 * documents.MOST_DEPTH  # of a document and those inside its strings together
_LISTS = ("List", "SeccompProfileList")
_EARLIER_VERSION = "kubectl.kubernetes.io/last-applied-configuration"  # an annotation that nothing installs
_TAKE_IT_OUT = "Keep the profile in a file or a ConfigMap key of its own, or leave this document out."


class Found(NamedTuple):
    profiles: list[Profile]
    gaps: list[Gap]
    others: list[Subject]  # filters in other formats


class _Position(NamedTuple):
    """Where a value lies."""

    place: Place = ()  # in the innermost text
    holders: tuple[Place | None, ...] = ()  # as in a Profile
    owner: str = ""  # the kind and name of the Kubernetes object around it
    keys: tuple[str, ...] = ()  # that lead to it from there
    depth: int = 0
    is_embedded: bool = False  # it is a part of some other document, and not where a file of profiles has them

    def below(self, key: object, is_embedded: bool) -> "_Position":
        step = key if isinstance(key, int | str) else str(key)
        is_document = not self.place
        return self._replace(
            place=(*self.place, step),
            keys=self.keys if is_document else (*self.keys, str(step)[:60]),
            depth=self.depth + 1,
            is_embedded=self.is_embedded or is_embedded,
        )

    def inside(self, holder: Place | None) -> "_Position":
        return self._replace(place=(), holders=(*self.holders, holder), depth=self.depth + 1, is_embedded=True)

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.owner, "/".join(self.keys)))) or "a document"


def _metadata(content: dict[Any, Any], key: str) -> str | None:
    metadata = content.get("metadata")
    value = metadata.get(key) if isinstance(metadata, dict) else None
    return value if isinstance(value, str) else None


def _is_manifest(content: dict[Any, Any], position: _Position) -> bool:
    if position.is_embedded:  # a reference to a SeccompProfile has the same kind, but no spec
        return content.get("kind") == "SeccompProfile" and "spec" in content
    if "kind" not in content:  # the items of a typed list need not repeat their kind
        return "spec" in content and position.place[-2:-1] == ("items",)
    return bool(content["kind"] == "SeccompProfile")


def _is_profile(content: dict[Any, Any], position: _Position) -> bool:
    values = {key.lower(): value for key, value in content.items() if isinstance(key, str)}
    if not position.is_embedded:
        return "defaultaction" in values or "syscalls" in values
    # Other software uses these two keys as well, and a schema of profiles has both.
    default, rules = values.get("defaultaction"), values.get("syscalls")
    if isinstance(default, str) and default.startswith("SCMP_ACT_"):
        return True
    return isinstance(rules, list) and any(isinstance(rule, dict) and "action" in rule for rule in rules)


class _Search:
    def __init__(self, source: str, family: Sequence[Abi]) -> None:
        self.source = source
        self.family = family
        self.others: list[Subject] = []
        self.profiles: list[Profile] = []
        self.gaps: list[Gap] = []
        self.bytes_searched = 0

    @property
    def count(self) -> int:
        return len(self.profiles) + len(self.others) + len(self.gaps)

    def _add_gap(self, position: _Position, reason: str, remedy: str = _TAKE_IT_OUT) -> None:
        self.gaps.append(Gap(f"{position.name} in {self.source}", reason, remedy))

    def _check_limits(self, content: object, position: _Position) -> None:
        self.bytes_searched += _BYTES_PER_VALUE + (len(content) if isinstance(content, str | bytes) else 0)
        if self.bytes_searched > _MOST_BYTES:
            raise InputError(f"{self.source} unpacks to more than {_MOST_BYTES >> 20} MiB, the limit", "Split it.")
        if position.depth > _MOST_DEPTH:
            raise InputError(f"{self.source} unpacks to more than {_MOST_DEPTH} levels, the limit", _TAKE_IT_OUT)

    def visit(self, content: object, position: _Position) -> None:
        self._check_limits(content, position)
        if isinstance(content, dict):
            self._visit_object(content, position)
        elif isinstance(content, list | tuple):
            for index, item in enumerate(content):
                self.visit(item, position.below(index, is_embedded=False))
        elif isinstance(content, bytes):
            self._visit_bytes(content, position.inside(None))
        elif isinstance(content, str):
            self._visit_string(content, position)
        if self.count > MOST_PROFILES:
            raise InputError(
                f"{self.source} holds more than {MOST_PROFILES:,} profiles, which is the limit", "Split it."
            )

    def _visit_object(self, content: dict[Any, Any], position: _Position) -> None:
        kind, name = content.get("kind"), _metadata(content, "name")
        if _is_manifest(content, position):
            label = f"{name} in {self.source}" if name else self.source
            profile = Profile(label, KUBERNETES, (*position.place, "spec"), name, _metadata(content, "namespace"))
            self._add(profile, content.get("spec") or {}, position)
        elif kind not in _LISTS and _is_profile(content, position):
            self._add(self._bare_profile(content, position), content, position)
        elif seccompiler.is_filter(content):
            is_whole_file = len(position.place) <= 2 and not position.holders
            self._add_other(
                lambda name: seccompiler.read(self.source, name, content, self.family), position, is_whole_file
            )
        else:
            if isinstance(content, documents.AmbiguousObject):
                self._note_hidden_filters(content, position)
            if isinstance(kind, str) and kind not in _LISTS and (name or not position.owner):
                position = position._replace(owner=f"{kind} {name}" if name else kind, keys=())
            for key in seccompiler.unfinished_threads(content):
                remedy = "Give it mismatch_action, match_action and filter."
                self._add_gap(position.below(key, True), "it lacks two of a seccompiler filter's three keys", remedy)
            usual_keys = ("items",) if kind in _LISTS else ("linux", "seccomp")
            for key, value in content.items():
                if key != _EARLIER_VERSION:
                    self.visit(value, position.below(key, is_embedded=key not in usual_keys))

    def _bare_profile(self, content: dict[Any, Any], position: _Position) -> Profile:
        if not position.is_embedded:
            return Profile(self.source, OCI if position.place[-1] == "seccomp" else DOCKER, position.place)
        format = OCI if position.place[-2:] == ("linux", "seccomp") else DOCKER
        if "baseProfileName" in content:
            format = KUBERNETES
        return Profile(f"{position.name} in {self.source}", format, position.place, position.name)

    def _add(self, profile: Profile, content: object, position: _Position) -> None:
        profile.holders, profile.is_embedded = position.holders, position.is_embedded
        try:
            self.profiles.append(read_profile(profile, content))
        except InputError as error:
            if not position.is_embedded:
                raise
            self._add_gap(position, error.message.replace(profile.label, "the profile"), error.remedy)

    def _add_other(self, read: Callable[[str | None], Subject], position: _Position, is_whole_file: bool) -> None:
        name = position.name if position.keys or position.owner else None
        try:
            self.others.append(read(name))
        except InputError as error:
            if is_whole_file:
                raise
            self._add_gap(position, error.message.replace(title_of(self.source, name), "the filter"), error.remedy)

    def _note_hidden_filters(self, content: documents.AmbiguousObject, position: _Position) -> None:
        for key in sorted(content.repeated_keys):
            if isinstance(content[key], dict) and seccompiler.is_filter(content[key]):
                self._add_gap(
                    position.below(key, True), "several filters have this name", "Give each filter its own name."
                )

    def _visit_string(self, text: str, position: _Position) -> None:
        if (raw := embedded.decoded(text)) is not None:
            self._visit_bytes(raw, position.inside(None))
            return
        if read := recognition.reader_of_string(text, position.name):
            self._add_other(lambda name: read(self.source, name, text, None, self.family), position, False)
            return
        if embedded.stands_in_for_profile(text, position.name):
            self._add_gap(
                position, "it is a template placeholder that may stand for a profile", "Render the template first."
            )
            return
        is_likely, count_before = embedded.seems_to_hold_profile(text), self.count
        if not is_likely and not text.lstrip().startswith("{"):
            return
        try:
            inner = documents.load(text, "it")
        except InputError as error:
            if is_likely:
                self._add_gap(position, f"it seems to hold a profile, but {error.message}")
            return
        parts = [None if isinstance(each, str) else each for each in inner]  # YAML takes any prose for one string
        self.visit(parts, position.inside(position.place))
        if is_likely and self.count == count_before:
            self._add_gap(position, "it seems to hold a profile mixed with other text, such as a script")

    def _visit_bytes(self, raw: bytes, position: _Position) -> None:
        try:
            raw = embedded.decompressed(raw)
        except embedded.CannotUnpack as error:
            self._add_gap(position, f"it may hold a profile, but {error}", "Leave this document out.")
            return
        with contextlib.suppress(bpf.BadProgram):
            bpf.parse(raw)
            self._add_gap(
                position,
                "it holds a compiled filter",
                "Audit the filter as a separate file, and leave this document out.",
            )
            return
        self.visit(decode(raw), position)


def _search_documents(text: str, source: str, family: Sequence[Abi]) -> Found:
    loaded, search = documents.load(text, source), _Search(source, family)
    search.visit(loaded, _Position())
    if not search.count and any(isinstance(each, dict) and "ociVersion" in each for each in loaded):
        raise InputError(
            f"{source} is an OCI config with no seccomp profile, so its container runs without a filter",
            "Put a profile in its linux.seccomp.",
        )
    if not search.count:
        raise InputError(f"{source} holds no seccomp profile: there is no defaultAction", documents.REMEDY)
    for number, profile in enumerate(search.profiles, 1):
        if len(search.profiles) > 1 and not profile.name:
            profile.name = f"profile {number}"
    return Found(search.profiles, search.gaps, search.others)


def find_profiles(text: str, source: str, family: Sequence[Abi]) -> Found:
    if read := recognition.reader_of_file(text, source):
        path = source if source != "-" and os.path.isfile(source) else None
        return Found([], [], [read(source, None, text, path, family)])
    try:
        return _search_documents(text, source, family)
    except InputError:
        recognition.refuse_if_known(text, source)
        raise
