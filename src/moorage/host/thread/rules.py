"""The `.rules` files of one thread, which are read anew for each turn."""

from msgspec.structs import replace

from moorage.config.load import Config
from moorage.config.rule_files.files import RuleFile, find_rule_files
from moorage.domain.policy import TurnPolicy, with_rules
from moorage.host.services import Services


class ThreadRules:
    """The rules as they were last loaded."""

    def __init__(self, services: Services, config: Config) -> None:
        self._services, self._config = services, config
        self._rules = config.requirements.command_rules
        self.unenforced: list[str] = []
        """A sentence for each file that could not be loaded. Unlike the configuration's, it goes with its cause."""

    def files(self, workspace: str) -> list[RuleFile]:
        return find_rule_files(self._config.homes, workspace, only_administrators=self._config.ignores_rules)

    async def load(self, workspace: str) -> None:
        required, files = self._config.requirements.command_rules, self.files(workspace)
        if files:
            rules, self.unenforced = await self._services.rule_loader.load(files)
            self._rules = rules + required
        else:
            self._rules, self.unenforced = required, []

    def applied(self, policy: TurnPolicy) -> TurnPolicy:
        """Gives a policy its rules. What is not enforced may be an exception to any rule that allows."""
        if self.unenforced or self._config.unenforced_in(policy.cwd):
            return with_rules(replace(policy, keeps_earlier_approvals=False), self._rules.only_restrictions())
        return with_rules(policy, self._rules)
