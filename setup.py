"""Finds the packages. `agents/` and `launch/` install through their links inside `acmelite/`."""

from setuptools import find_packages, setup

packages = find_packages(include=["acmelite*"])
if not {"acmelite.agents", "acmelite.launch"} <= set(packages):
    raise SystemExit(
        "acmelite/agents and acmelite/launch must be symbolic links, but this copy lost them. "
        "Clone again with `git -c core.symlinks=true clone`."
    )

data = ["py.typed", "*.csv", "*.json", "*.css", "*.js", "*.c", "*.h"]
setup(packages=packages, package_data={"": data})
