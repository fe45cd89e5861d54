"""From the keys of a wall to its description, with units converted and inputs found."""

import math
from dataclasses import replace

import numpy as np

from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place
from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.physics import description as parts
from thermal_pymc.physics.description import Curve, History, Scale
from thermal_pymc.study import model_schema as keys
from thermal_pymc.study.histories import read_history
from thermal_pymc.study.measurement import share_of
from thermal_pymc.study.records import Record
from thermal_pymc.study.slots import Slots
from thermal_pymc.study.tables import Tables

MATERIAL_UNITS = {"k": "W/m/K", "rho_c": "J/m^3/K"}
_SHARE = InputSpec("", 0.0, 1.0)


class WallBuilder:
    """Builds one wall. `records` collects the measured histories that it holds."""

    def __init__(self, scale: Scale, tables: Tables) -> None:
        self._scale, self._tables = scale, tables
        self._temperature = InputSpec.of_temperature(scale)
        self._slot = Slots()
        self.records: list[Record] = []

    def build(self, written: keys.WallSection) -> Wall:
        layers = []
        for index, layer in enumerate(written.layers):
            with at_place(f"layers[{index}]"):
                layers.append(self._layer(layer, "" if len(written.layers) == 1 else index + 1))
        if layers[0].contact_resistance:
            raise InputError("contact_resistance belongs to the later of two layers; move it")
        if (written.geometry == "planar") != (written.inner_radius is None):
            raise InputError(
                "a curved wall needs `inner_radius`, 0 if solid; a planar one has none"
            )
        radius = self._slot("inner_radius", written.inner_radius or 0.0, InputSpec("m", 0.0), True)
        front, back = (self._face(name, getattr(written, name)) for name in ("front", "back"))
        if written.geometry != "planar" and not radius and back != parts.Face():
            raise InputError("a solid cylinder or sphere has no back face; remove `back`")
        self._slot("initial", "initial", self._temperature)
        return Wall(
            scale=self._scale,
            tolerance=share_of(written.tolerance, "tolerance"),
            layers=tuple(layers),
            front=front,
            back=back,
            specs=tuple(self._slot.specs.items()),
            geometry=written.geometry,
            inner_radius=radius,
        )

    def _layer(self, layer: keys.LayerSection, number: int | str) -> parts.Layer:
        k = self._curve("k", layer.k, MATERIAL_UNITS["k"])
        if layer.rho_c is not None and layer.density is None and layer.specific_heat is None:
            rho_c = self._curve("rho_c", layer.rho_c, MATERIAL_UNITS["rho_c"])
        elif layer.rho_c is None and layer.density is not None and layer.specific_heat is not None:
            rho_c = self._curve("specific_heat", layer.specific_heat, "J/kg/K")
            density = self._slot("density", layer.density, InputSpec("kg/m^3", 0.0))
            rho_c = replace(rho_c, factors=(*rho_c.factors, density))
        else:
            raise InputError("give either `rho_c`, or both `density` and `specific_heat`")
        melting = (
            None
            if layer.melting is None
            else parts.Melting(
                self._slot("melting.temperature", layer.melting.temperature, self._temperature),
                self._slot(
                    "melting.latent_heat", layer.melting.latent_heat, InputSpec("J/m^3", 0.0)
                ),
                layer.melting.half_range,
            )
        )
        material = parts.Material(
            replace(k, correction=self._correction(f"k{number}", layer.k_correction, "")),
            rho_c,
            self._history("source", layer.source, InputSpec("W/m^3")),
            self._correction(f"source{number}", layer.source_correction, "W/m^3"),
            melting,
        )
        resistance = InputSpec("m^2*K/W", 0.0)
        return parts.Layer(
            self._slot("thickness", layer.thickness, InputSpec("m", 0.0)),
            material,
            self._slot("contact_resistance", layer.contact_resistance, resistance, True),
        )

    def _face(self, name: str, face: keys.FaceSection) -> parts.Face:
        def exchange(key: str, strength: str, spec: InputSpec) -> tuple[History, History] | None:
            if (written := getattr(face, key)) is None:
                return None
            first = self._history(f"{key}.{strength}", getattr(written, strength), spec, True)
            far = self._history(f"{key}.ambient", written.ambient, self._temperature)
            assert first and far
            return first, far

        with at_place(name):
            if face.temperature is not None and face.model_fields_set != {"temperature"}:
                raise InputError("a face held at a `temperature` takes no other key; remove them")
            flux = self._history("flux", face.flux, InputSpec("W/m^2"))
            if face.absorptivity is not None:
                if flux is None:
                    raise InputError("`absorptivity` multiplies a `flux`; add one")
                absorbed = self._slot("absorptivity", face.absorptivity, _SHARE)
                flux = replace(flux, factors=(*flux.factors, absorbed))
            return parts.Face(
                flux,
                self._history("temperature", face.temperature, self._temperature),
                exchange("convection", "h", InputSpec("W/m^2/K", 0.0)),
                exchange("radiation", "emissivity", _SHARE),
            )

    def _curve(self, key: str, written: keys.Property, unit: str) -> Curve:
        positive = InputSpec(unit, 0.0)
        if not isinstance(written, keys.CurveSection):
            return Curve((self._slot(key, written, positive),))
        with at_place(key):
            factors = self._slot.factors(written.scale)
            if written.polynomial and not (written.values or written.temperatures):
                first = InputSpec(unit, 0.0 if len(written.polynomial) == 1 else -math.inf)
                values = (
                    self._slot("polynomial", value, InputSpec("") if power else first)
                    for power, value in enumerate(written.polynomial)
                )
                return Curve(
                    tuple(values), (), magnitude(written.reference, self._scale.unit), factors
                )
            temperatures = tuple(magnitude(t, self._scale.unit) for t in written.temperatures)
            if written.polynomial or not 0 < len(temperatures) == len(written.values):
                raise InputError("give `polynomial`, or `temperatures` and as many `values`")
            if np.any(np.diff(temperatures) <= 0):
                raise InputError("`temperatures` must rise; sort them")
            entries = tuple(self._slot("values", value, positive) for value in written.values)
            return Curve(entries, temperatures, factors=factors)

    def _history(
        self, key: str, written: keys.Timed | None, spec: InputSpec, may_be_zero: bool = False
    ) -> History | None:
        if written is None:
            return None
        if not isinstance(written, keys.HistorySection):
            timed = replace(spec, takes_history=True, may_be_least=may_be_zero)
            return History((self._slot(key, written, timed),))
        with at_place(key):
            history, record = read_history(written, spec, self._slot, self._tables)
        self.records += [record] if record else []
        return history

    def _correction(
        self, name: str, written: keys.CorrectionSection | None, unit: str
    ) -> parts.Correction | None:
        if written is None:
            return None
        with at_place(key := f"{name}_correction"):
            low, high = (magnitude(t, self._scale.unit) for t in written.between)
            if low >= high:
                raise InputError("`between` is the lowest temperature, then the highest")
            size = self._slot("size", written.size, InputSpec(unit, 0.0))
            correction = parts.Correction(key, size, (low, high), written.knots)
        self._slot.specs |= dict.fromkeys(correction.names, InputSpec("", is_internal=True))
        return correction
