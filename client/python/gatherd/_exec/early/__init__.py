"""The part of `gatherd exec` that also runs in launchers and other Pythons that do not train.

`exec`'s sitecustomize loads this package under another name, so that `gatherd` and its extension
are not imported with it. So it may import nothing from the packages above by a relative name.
"""
