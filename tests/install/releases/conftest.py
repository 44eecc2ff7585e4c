from tests.install.releases.fixtures import home, index

__all__ = ["home", "index"]
