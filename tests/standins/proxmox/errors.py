"""Failures in the shapes that Proxmox gives them."""


class ApiError(Exception):
    """An HTTP error, or the exit status of the task that it is raised in."""

    def __init__(self, message, status=500, errors=None):
        super().__init__(message)
        self.message = message
        self.status = status
        self.errors = errors


def bad_parameters(errors):
    return ApiError("Parameter verification failed.", 400, errors)


def denied(path, privileges):
    return ApiError(f"Permission check failed ({path}, {'|'.join(privileges)})", 403)
