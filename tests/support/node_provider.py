"""The node provider of `AutoscalingCluster`. Ray's autoscaler imports this module in its own process."""

import functools
import secrets
from unittest import mock

from ray._private import parameter
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class LocalNodeProvider(FakeMultiNodeProvider):
    """Starts nodes as local processes, each with its own directory for a job's files, as on separate machines.

    A node deletes and unpacks a job's working directory again, which would remove a shared one under the driver.
    """

    def _create_node_with_resources_and_labels(self, *arguments):
        directory_name = f"runtime_resources_{secrets.token_hex(4)}"
        make_params = functools.partial(
            parameter.RayParams, runtime_env_dir_name=directory_name, include_log_monitor=False
        )
        with mock.patch.object(parameter, "RayParams", make_params):
            super()._create_node_with_resources_and_labels(*arguments)
