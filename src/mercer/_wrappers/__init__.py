"""The estimators that are built round another: Conformal, MultiOutput and TableModel."""
