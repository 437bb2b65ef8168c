"""A cluster in each stand-in cloud, made through its provider."""

import pytest

from tests.sandbox import on_aws, on_azure, on_digitalocean


@pytest.fixture
def eks(box):
    return on_aws.make_cluster(box)


@pytest.fixture
def aks(box):
    return on_azure.make_cluster(box)


@pytest.fixture
def doks(box):
    return on_digitalocean.make_cluster(box)
