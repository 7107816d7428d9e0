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
// the same bits, in every run.
//
// When a rank dies, leaves or cancels a call, the group fails: current and later
// calls return a [*RankError] that names that rank, and leave their results
// undefined. [Group.Shrink] then forms a group of the survivors.
//
// [Send], [Recv], [Exchange] and [Combine] are the parts for a collective of
// your own.
package collective
