from stepdiff.read.trace.names import is_communication


def test_kernels_that_wait_for_a_peer_are_communication():
    assert is_communication("kuserbuffers_pushrecv(int, int, int, int, int*, int*, int)")
    assert is_communication("void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop<8>(int, int, int)")
    assert is_communication("void multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)")
    assert not is_communication("void at::native::reduce_kernel<512, 1>(ReduceOp)")
