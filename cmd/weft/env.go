package main

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/topology"
)

func newEnvCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "env",
		Short: "List the settings, with their values, origins and meanings",
		Long: `List every setting with the value that weft would use here, and where that comes
from: the environment (with nccl.conf), the platform or the default.

The exit status is 1 if a value is wrong. The list then shows the default in its place.`,
		Example: `  weft env
  weft env --json | jq '.[] | select(.origin != "default")'`,
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, warnings, wrong := config.Load()
		topology.Detect("/sys").ApplyDefaults(&settings, slog.New(slog.DiscardHandler))
		entries := config.Describe(settings)
		rows := [][]string{{"NAME", "VALUE", "ORIGIN", "MEANING"}}
		for _, e := range entries {
			rows = append(rows, []string{e.Name, orDash(e.Value), e.Origin, e.Meaning})
		}
		if err := printEither(cmd.OutOrStdout(), *asJSON, entries, rows); err != nil {
			return err
		}
		warn(warnings)
		return wrong
	}
	return cmd
}

func warn(warnings []string) {
	for _, warning := range warnings {
		sayf(os.Stderr, "weft: warning: %s", warning)
	}
}
