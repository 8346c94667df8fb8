"""The release of all of gradbus: meson.build reads this line too."""

__version__ = "1.0.0"
