"""An answer other than 200."""


class RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def overloaded() -> RefusalError:
    return RefusalError(503, "The server has too many requests waiting. Try again shortly.")
