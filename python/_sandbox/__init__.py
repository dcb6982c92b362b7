"""Runs cells inside Pyodide and makes it behave like CPython.

Nothing here is a defence: the user's code can change all of it. Policy lives in the server.
"""
