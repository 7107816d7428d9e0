// Package collective runs collective operations among the ranks of a job, over
// package weft.
//
//	rt, err := weft.Open(ctx)
//	...
//	defer rt.Close()
//	group, err := collective.Join(ctx, rt)
//	...
//	defer group.Close()
//	err = collective.AllReduce(ctx, group, dst, src, collective.Sum)
//
// Every rank of a [Group] makes the same collective calls in the same order.
// Ranks that do not all get a [*MismatchError]; no result is written, and the
// group stays usable. For the same inputs and number of ranks, every rank gets
// the same bits, in every run and wherever it is placed; but see [WithHostOrder].
// Each collective can also be started, and then runs in the background: see [Work].
//
// When a rank dies, leaves or cancels a call, the group fails: current and later
// calls return a [*RankError] that names that rank, and leave their results
// undefined. [Group.Shrink] then forms a group of the survivors, and
// [Group.Grow] admits processes that have called [Join] since.
//
// [Send], [Recv], [Exchange] and [Combine] are the parts for a collective of
// your own.
//
// # Reading the source
//
// The package owns the groups, their TCP side channel and the algorithms, and reaches the network
// through package weft. Read track.go first, which runs a collective, and then agree.go, which is
// how each begins. mesh.go and link.go connect the ranks, failure.go spreads the news of a failure,
// and shrink.go changes who the ranks are.
package collective
