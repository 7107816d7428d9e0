package collective

import (
	"context"
	"errors"

	"github.com/weft/weft"
)

// Send sends data to another rank, and may wait until that rank receives it.
// Messages between two ranks keep their order, and never mix with the traffic
// of the built-in collectives or of other groups.
func Send[T Element](ctx context.Context, g *Group, to int, data []T) error {
	conn, err := g.customConn(ctx, "to", to)
	if err != nil {
		return err
	}
	if err := conn.Send(ctx, tagCustom, bytesOf(data)); err != nil {
		return g.broke(ctx, to, err)
	}
	return nil
}

// Recv fills buf with the next message from another rank. A message of another
// length is a [*MismatchError] and fails the group, since the sender cannot tell.
func Recv[T Element](ctx context.Context, g *Group, from int, buf []T) error {
	conn, err := g.customConn(ctx, "from", from)
	if err != nil {
		return err
	}
	n, err := conn.Recv(ctx, tagCustom, bytesOf(buf))
	return g.received(ctx, from, n, len(bytesOf(buf)), err)
}

// Exchange is a [Send] and a [Recv] at once, so ranks that all send and all
// receive, as in a ring, cannot deadlock. data and buf may not overlap. A rank
// may exchange with itself.
func Exchange[T Element](ctx context.Context, g *Group, to int, data []T, from int, buf []T) error {
	out, in := bytesOf(data), bytesOf(buf)
	if overlap(out, in) {
		return invalid("data and buf overlap")
	}
	if to == g.rank && from == g.rank {
		if err := g.usable(ctx); err != nil {
			return err
		}
		copy(in, out)
		return g.received(ctx, from, len(out), len(in), nil)
	}
	receiver, err := g.customConn(ctx, "to", to)
	if err != nil {
		return err
	}
	sender, err := g.customConn(ctx, "from", from)
	if err != nil {
		return err
	}
	sent := receiver.StartSend(tagCustom, out)
	n, err := sender.Recv(ctx, tagCustom, in)
	if err := g.received(ctx, from, n, len(in), err); err != nil {
		return err
	}
	if _, err := sent.Wait(ctx); err != nil {
		return g.broke(ctx, to, err)
	}
	return nil
}

func (g *Group) customConn(ctx context.Context, name string, rank int) (*weft.Conn, error) {
	if err := g.checkRank(name, rank); err != nil {
		return nil, err
	}
	if rank == g.rank {
		return nil, invalid("%s is this rank itself, which only both sides of an Exchange may be", name)
	}
	if err := g.usable(ctx); err != nil {
		return nil, err
	}
	conn, err := g.conn(ctx, rank)
	if err != nil {
		return nil, g.broke(ctx, rank, err)
	}
	return conn, nil
}

func (g *Group) received(ctx context.Context, from, n, expected int, err error) error {
	if long, ok := errors.AsType[*weft.SizeError](err); ok {
		n = long.Size
	} else if err != nil {
		return g.broke(ctx, from, err)
	}
	if n == expected {
		return nil
	}
	err = lengthMismatch(from, n, g.rank, expected, "bytes")
	g.giveUp(err)
	return err
}
