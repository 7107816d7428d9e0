// Package actors adds to protoactor what an owner of resources needs: an ordered stop, a dispatcher
// that keeps actors on one thread, questions with a deadline, an undo stack and a restart policy.
// Packages supervisor, domain and endpoint build weft's tree of it. Read actor.go first, and then
// lifecycle.go, which is the ordered stop.
//
// # Life of an actor
//
// An actor receives Started, then its messages, one at a time. A stop, a
// failure and a panic all end it the same way:
//
//  1. Its children stop, by ascending rank, those of one rank together.
//  2. Drain runs. The actor calls Finish, then or from a later message.
//  3. Release runs, and Done is closed.
//  4. Its parent receives ChildStopped.
//
// It goes on receiving messages until it finishes; later ones are dropped.
// Drain and Release each run exactly once. An actor that panics once Drain has
// begun is finished at once, since it can no longer be relied on to say so.
//
// Panics never reach protoactor's supervision, which restarts an actor without
// stopping it and hangs if one panics while stopping. A parent that wants a
// child restarted spawns another on ChildStopped, when its Backoff allows.
package actors
