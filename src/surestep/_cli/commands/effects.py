def effects() -> None:
    pass
