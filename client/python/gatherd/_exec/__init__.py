"""What `gatherd exec` does inside a Python that has not been edited.

`early` wraps the libraries' functions. The other modules observe those calls, and log by the SDK.
"""
