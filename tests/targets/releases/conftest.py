from tests.targets.releases.fixtures import home, index

__all__ = ["home", "index"]
