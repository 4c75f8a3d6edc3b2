// A choice, a root and the z index, none of which has a tensor form: each is mapped over the column.
builtin.module {
  func.func @limiter(%src: !stencil.field<[-1,7]x[-1,6]x[-2,15]xf32>, %dst: !stencil.field<[-1,7]x[-1,6]x[-2,15]xf32>) {
    %old = stencil.load %src : !stencil.field<[-1,7]x[-1,6]x[-2,15]xf32> -> !stencil.temp<?x?x?xf32>
    %new = stencil.apply(%u = %old : !stencil.temp<?x?x?xf32>) -> (!stencil.temp<?x?x?xf32>) {
      %here = stencil.access %u[0, 0, 0] : !stencil.temp<?x?x?xf32>
      %corner = stencil.access %u[1, -1, -1] : !stencil.temp<?x?x?xf32>
      %z = stencil.index 2 <[0, 0, 0]>
      %level = arith.index_cast %z : index to i64
      %height = arith.sitofp %level : i64 to f32
      %rises = arith.cmpf ogt, %corner, %here : f32
      %value = scf.if %rises -> (f32) {
        %step = arith.subf %corner, %here : f32
        %root = math.sqrt %step : f32
        scf.yield %root : f32
      } else {
        scf.yield %height : f32
      }
      stencil.return %value : f32
    }
    stencil.store %new to %dst(<[0, 0, 1], [6, 5, 14]>) : !stencil.temp<?x?x?xf32> to !stencil.field<[-1,7]x[-1,6]x[-2,15]xf32>
    func.return
  }
}
