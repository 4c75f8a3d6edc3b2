// A scratch field that changes places with an argument, a load that outlives a loop, a combination,
// and an apply that writes a field.
func.func @memory(%a: !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32>, %b: !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32>) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %steps = arith.constant 3 : index
  %first = stencil.load %a : !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32> -> !stencil.temp<?x?x?xf32>
  %scratch = stencil.alloc : !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32>
  %last:2 = scf.for %t = %zero to %steps step %one iter_args(%from = %a, %to = %scratch)
      -> (!stencil.field<[-1,6]x[-1,4]x[-1,9]xf32>, !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32>) {
    %old = stencil.load %from : !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32> -> !stencil.temp<?x?x?xf32>
    %new = stencil.apply(%u = %first : !stencil.temp<?x?x?xf32>, %s = %old : !stencil.temp<?x?x?xf32>) -> (!stencil.temp<?x?x?xf32>) {
      %own = stencil.access %u[-1, 0, 0] : !stencil.temp<?x?x?xf32>
      %beside = stencil.access %s[1, -1, 0] : !stencil.temp<?x?x?xf32>
      %value = arith.subf %own, %beside : f32
      stencil.return %value : f32
    }
    stencil.store %new to %to(<[0, 0, 0], [5, 3, 8]>) : !stencil.temp<?x?x?xf32> to !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32>
    scf.yield %to, %from : !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32>, !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32>
  }
  %end = stencil.load %last#0 : !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32> -> !stencil.temp<?x?x?xf32>
  %both = stencil.combine 1 at 2 lower = (%first : !stencil.temp<?x?x?xf32>) upper = (%end : !stencil.temp<?x?x?xf32>) : !stencil.temp<?x?x?xf32>
  stencil.store %both to %scratch(<[0, 0, 0], [5, 3, 8]>) : !stencil.temp<?x?x?xf32> to !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32>
  stencil.apply(%u = %scratch : !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32>) outs (%b : !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32>) {
    %value = stencil.access %u[-1, 1, 1] : !stencil.field<[-1,6]x[-1,4]x[-1,9]xf32>
    stencil.return %value : f32
  } to <[0, 0, 0], [5, 3, 8]>
  func.return
}
