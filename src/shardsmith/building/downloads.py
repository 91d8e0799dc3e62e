"""The options for media that rows name by address, and the rules that a job's workers get from them."""

from dataclasses import replace
from typing import Any

from ..corpus.fetching import DownloadRules
from ..corpus.trace import guess
from ..options import Option, declared, refuse_given
from ..storage.web_rules import WebRules
from ..workers import scripts


class DownloadSettings:
    downloads_per_host = Option(
        WebRules.per_host,
        "Requests at once to one host, from each machine.",
        parse=Option.whole_number(),
        metavar="N",
    )
    download_timeout = Option(
        WebRules.timeout,
        "Give up after this long to connect, or of silence.",
        parse=Option.above_zero,
        metavar="SECONDS",
    )
    retry_downloads = Option(True, "Ask again after a transient failure, in this run and in the next.")
    private_addresses = Option(True, "Let addresses reach private networks. Turn it off for web lists.")
    ignore_robots = Option(False, "Also take the files whose X-Robots-Tag opts out.")
    keep_downloads = Option(False, "Keep the files in the datasets cache, for builds with other options.")

    def download_rules(self) -> DownloadRules:
        return DownloadRules(
            per_host=self.downloads_per_host,
            timeout=self.download_timeout,
            retries=self.retry_downloads,
            honours_robots=not self.ignore_robots,
            reaches_private=self.private_addresses,
            keeps_files=self.keep_downloads,
            forgets_failures=getattr(self, "overwrite", False),
        )

    def workers_rules(
        self, builder: Any, opened_early_by: str | None, is_shuffled: bool
    ) -> DownloadRules | None:
        """None if they may download nothing. `opened_early_by` names what needs the files more than once."""
        if not builder.allow_remote:
            refuse_given(self, declared(DownloadSettings), "--allow-remote")
        if not (builder.allow_remote and _has_our_option(builder)):
            return None
        # Shuffled clips lie in many runs, each of which would fetch the whole recording.
        rules = replace(self.download_rules(), keeps_recordings=is_shuffled)
        if opened_early_by and not self.keep_downloads:
            guess(f"For {opened_early_by}, downloads are kept in {rules.cache}.")
            return replace(rules, keeps_files=True)
        return rules


def _has_our_option(builder: Any) -> bool:
    """A script may mean something else by allow_remote, unless it lists rows as one of our builders does."""
    listings = (vars(owner).get("records") for owner in type(builder).__mro__)
    ours = [one for one in listings if one and not getattr(one, "__isabstractmethod__", False)]
    modules = [getattr(type(builder).allow_remote, "module", ""), *(one.__module__ for one in ours)]
    return any(map(scripts.is_ours, modules))
