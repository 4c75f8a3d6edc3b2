// One dimension, and a field that is stored where it was loaded.
func.func @line(%a: !stencil.field<[-2,44]xf64>) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %steps = arith.constant 3 : index
  scf.for %t = %zero to %steps step %one {
    %old = stencil.load %a : !stencil.field<[-2,44]xf64> -> !stencil.temp<?xf64>
    %new = stencil.apply(%u = %old : !stencil.temp<?xf64>) -> (!stencil.temp<?xf64>) {
      %left = stencil.access %u[-2] : !stencil.temp<?xf64>
      %right = stencil.access %u[1] : !stencil.temp<?xf64>
      %value = arith.subf %left, %right : f64
      stencil.return %value : f64
    }
    stencil.store %new to %a(<[0], [43]>) : !stencil.temp<?xf64> to !stencil.field<[-2,44]xf64>
  }
  func.return
}
