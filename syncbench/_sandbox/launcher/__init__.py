"""The process that puts a guard in place and then becomes the user's command.

It needs only the standard library, and starts no thread: the kernel gives a user namespace to no other.
"""
