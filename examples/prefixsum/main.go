// Prefixsum writes a collective of its own: a scan, which gives each rank the
// reduction over itself and all lower ranks.
//
//	weft run -n 5 -- go run ./examples/prefixsum
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/weft/weft"
	"github.com/weft/weft/collective"
)

// scan takes log p steps. After the step at distance d, data covers the 2d ranks up to this one.
func scan[T collective.Element](ctx context.Context, g *collective.Group, data []T, op collective.Op) error {
	lower := make([]T, len(data))
	for distance := 1; distance < g.Size(); distance *= 2 {
		to, from := g.Rank()+distance, g.Rank()-distance
		var err error
		switch {
		case to < g.Size() && from >= 0:
			err = collective.Exchange(ctx, g, to, data, from, lower)
		case to < g.Size():
			err = collective.Send(ctx, g, to, data)
		case from >= 0:
			err = collective.Recv(ctx, g, from, lower)
		}
		if err == nil && from >= 0 {
			err = collective.Combine(data, lower, data, op)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func run(ctx context.Context) error {
	rt, err := weft.Open(ctx)
	if err != nil {
		return err
	}
	defer rt.Close()
	group, err := collective.Join(ctx, rt)
	if err != nil {
		return err
	}
	defer group.Close()

	data := []int{1, group.Rank() + 1}
	if err := scan(ctx, group, data, collective.Sum); err != nil {
		return err
	}
	fmt.Printf("rank %d: %v\n", group.Rank(), data)
	return nil
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
