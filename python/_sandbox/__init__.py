"""The Python side of a guest (a confined process that runs Pyodide): runs cells and makes Pyodide behave like CPython.

js/main.js enters this package through `main`. Nothing here is a defence: the user's code can change all of it. Policy
lives in the server.
"""
