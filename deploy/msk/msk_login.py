"""`--token-provider msk_login:token` logs in to Amazon MSK with the process's AWS credentials."""

import os

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider


def token() -> tuple[str, int]:
    """A token, and its expiry in milliseconds since the epoch."""
    return MSKAuthTokenProvider.generate_auth_token(os.environ["AWS_REGION"])
