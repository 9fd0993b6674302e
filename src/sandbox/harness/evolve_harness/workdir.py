"""Populates an evaluation's working directory."""

from __future__ import annotations

import os
import time

from . import linux
from .job import INPUTS_DIR, WORK_DIR, Job, Project

# Mirrored in src/sandbox/python/tools.ts.
GO_CACHE_DIR = "/tmp/.cache/go-build"


def create_links(links: dict[str, str]) -> None:
    """A new /tmp hides the sandbox's mounts below it, so `links` recreates them as symbolic links."""
    for path, target in links.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(target, path)


def prepare_directory(job: Job, can_mount: bool) -> None:
    if not os.access(WORK_DIR, os.F_OK):
        os.mkdir(WORK_DIR)
    os.chdir(WORK_DIR)
    if "EVOLVE_GO_CACHE" in job["env"]:
        link_go_cache(job["env"]["EVOLVE_GO_CACHE"])
    if job["project"]:
        copy_project(job["project"], can_mount)
    elif job["inputs"]:
        for name in os.listdir(INPUTS_DIR):
            if name not in job["files"]:
                os.symlink(f"{INPUTS_DIR}/{name}", name)
    for name, text in job["files"].items():
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        os.write(descriptor, text.encode("utf-8", "replace"))
        os.close(descriptor)


def link_go_cache(source: str) -> None:
    """Go needs a writable cache, so it gets one of links to the entries of the read-only `source`."""
    os.makedirs(GO_CACHE_DIR, exist_ok=True)
    for directory in os.scandir(source):
        if directory.is_dir():
            os.mkdir(f"{GO_CACHE_DIR}/{directory.name}")
            for name in os.listdir(directory):
                os.symlink(f"{directory.path}/{name}", f"{GO_CACHE_DIR}/{directory.name}/{name}")
    # Without a recent time here, Go removes the entries that are a few days old.
    with open(f"{GO_CACHE_DIR}/trim.txt", "w") as file:
        file.write(str(int(time.time())))


def copy_project(project: Project, can_mount: bool) -> None:
    """If `can_mount` is false, bubblewrap has already created the mounts."""
    copy_directory(".", {os.path.join(".", path) for path in project["readOnly"]}, can_mount)
    if can_mount:
        # A mount point can't be renamed, so no directory above a read-only path can be swapped for another.
        for path in project["pinned"]:
            linux.bind_mount(f"{WORK_DIR}/{path}", f"{WORK_DIR}/{path}")
        for path in project["readOnly"]:
            linux.bind_mount(f"{INPUTS_DIR}/{path}", f"{WORK_DIR}/{path}")
        os.chdir(WORK_DIR)


def copy_directory(directory: str, read_only: set[str], can_mount: bool) -> None:
    for entry in os.scandir(f"{INPUTS_DIR}/{directory}"):
        path = f"{directory}/{entry.name}"
        if path in read_only and not can_mount:
            continue
        if entry.is_dir():
            os.makedirs(path, exist_ok=True)
            if path not in read_only:
                copy_directory(path, read_only, can_mount)
            continue
        status = entry.stat()
        source, target = os.open(entry, os.O_RDONLY), os.open(path, os.O_WRONLY | os.O_CREAT, status.st_mode)
        while path not in read_only and os.sendfile(target, source, None, status.st_size):
            pass
        os.close(source)
        os.close(target)
