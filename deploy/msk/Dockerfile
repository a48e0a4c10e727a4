# driftknn's image with a token provider for Amazon MSK's IAM login. Copy it for a provider of your own.
# From the repository's root: docker build -t driftknn-msk:0.1.0 deploy/msk
ARG IMAGE=driftknn:0.1.0
FROM $IMAGE
USER root
COPY msk_login.py /opt/driftknn/login/
ENV PYTHONPATH=/opt/driftknn/login
# driftknn's environment has no pip, so the base image's pip installs into it.
RUN pip --python /opt/driftknn/bin/python install --quiet aws-msk-iam-sasl-signer-python \
    && chmod -R a+rX /opt/driftknn/login
USER 10001:10001
