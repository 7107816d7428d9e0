package main

import "github.com/spf13/cobra"

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure latency and bandwidth",
		Args:  cobra.NoArgs,
	}
	cmd.AddCommand(collectiveBenchCommands()...)
	return cmd
}
