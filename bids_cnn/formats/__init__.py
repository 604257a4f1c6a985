"""The schema of everything that is stored and read back, and the migrations from earlier formats.

A schema is a ``TypedDict`` whose keys are those on disk, in the order in which they are written. They must never be
renamed. An in-memory class converts itself to and from its schema key by key, so its attributes may be renamed freely.

A migration is a function from stored data of any format to stored data of the current one. Where an old model or
result needs other behaviour, the migration says so in a named field. No other package tests a format number.
"""
